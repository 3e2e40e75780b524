package dev.torchscope;

import static org.assertj.core.api.Assertions.assertThat;

import dev.torchscope.support.Balanced;
import java.lang.management.ManagementFactory;
import java.util.List;
import javax.management.JMException;
import javax.management.MBeanServer;
import javax.management.ObjectName;
import org.junit.jupiter.api.Test;

class ReportTest extends Balanced {
  @Test
  void namesEachHolderWithItsLargestTensorsAndTheirLines() {
    load("values.pt");
    TensorScope hoard = scope.child(ScopeOptions.defaults().withName("hoard"));
    hoard.zeros(DType.FLOAT32, 2, 100_000);
    hoard.zeros(DType.INT64, 3, 100_000);

    MemoryReport report = NativeMemory.report();
    assertThat(report.scopedBytes()).isEqualTo(3_200_000);
    assertThat(report.modelBytes()).isEqualTo(16);
    assertThat(report.outstandingBytes()).isEqualTo(3_200_016);
    assertThat(report.residentBytes()).isGreaterThan(report.outstandingBytes());
    assertThat(report.mallocBytes()).isPositive();
    assertThat(report.holders())
        .extracting(MemoryReport.Holder::bytes)
        .containsExactly(3_200_000L, 16L, 0L);
    MemoryReport.Holder largest = report.holders().get(0);
    assertThat(largest.largestTensors().get(0))
        .isEqualTo(new MemoryReport.TensorSummary(2_400_000, DType.INT64, List.of(3L, 100_000L)));
    assertThat(largest.sites())
        .hasSize(2)
        .allMatch(site -> site.line().contains("ReportTest.java:"));
    assertThat(report.toString())
        .contains("scope \"hoard\"", "3.1 MiB", "tensor INT64[3, 100000]", "values.pt");
  }

  @Test
  void theMxBeanHasTheSameFigures() throws JMException {
    MBeanServer server = ManagementFactory.getPlatformMBeanServer();
    ObjectName name = new ObjectName("dev.torchscope:type=NativeMemory");
    scope.tensor(new float[10]);
    NativeMemory.Registration registration = NativeMemory.registerMXBean();
    try (registration) {
      assertThat(server.getAttribute(name, "OutstandingBytes")).isEqualTo(40L);
      assertThat(server.invoke(name, "report", null, null)).asString().contains("scope \"test\"");
    }
    assertThat(server.isRegistered(name)).isFalse();
  }
}
