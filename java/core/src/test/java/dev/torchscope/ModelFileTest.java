package dev.torchscope;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

import dev.torchscope.support.Balanced;
import dev.torchscope.support.Case;
import dev.torchscope.support.Fixtures;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Random;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Files that are damaged, or were made for another device. */
class ModelFileTest extends Balanced {
  @Test
  void aZeroedPageIsRefused() throws IOException {
    byte[] file = Files.readAllBytes(Fixtures.path("mlp-scripted.pt"));
    Arrays.fill(file, 4096, 8192, (byte) 0);
    assertThatExceptionOfType(ModelLoadException.class)
        .isThrownBy(() -> TorchModel.load(new ByteArrayInputStream(file)))
        .withMessageContainingAll("damaged", "data/0", "checksum");
  }

  @Test
  void aFlippedBitIsRefusedOrChangesNothing() throws IOException {
    byte[] intact = Files.readAllBytes(Fixtures.path("values.pt"));
    Random random = new Random(1);
    int refused = 0;
    for (int flip = 0; flip < 1000; flip++) {
      byte[] file = intact.clone();
      file[random.nextInt(file.length)] ^= (byte) (1 << random.nextInt(8));
      try (TorchModel model = TorchModel.load(new ByteArrayInputStream(file))) {
        assertThat(
                model.forward(scope, scope.tensor(new float[] {1, 10})).asTensor().toFloatArray())
            .containsExactly(42, 86);
        assertThat(model.extraFiles()).containsExactly("labels.txt", "table.bin");
      } catch (ModelLoadException damaged) {
        refused++;
      }
    }
    assertThat(refused).isPositive();
  }

  @Test
  void aWeightThatIsMarkedAsAFolderIsRefused() throws IOException {
    byte[] file = Files.readAllBytes(Fixtures.path("mlp-scripted.pt"));
    String text = new String(file, ISO_8859_1);
    file[text.lastIndexOf("PK\1\2", text.lastIndexOf("/data/0")) + 38] ^= 0x10;
    assertThatExceptionOfType(ModelLoadException.class)
        .isThrownBy(() -> TorchModel.load(new ByteArrayInputStream(file)))
        .withMessageContaining("damaged");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "torch.to(x, torch.device('cuda' if torch.dim(x) > 0 else 'cpu'))",
        "torch.to(x, torch.device('cuda:{}'.format(torch.dim(x))))",
        "torch.mul(x, 100) if ops.prim.device(x) == torch.device('cuda:0') else x",
        "x if ops.prim.is_meta(torch.empty([1], device=torch.device('meta'))) else torch.neg(x)"
      })
  void aGpuIsReplacedWhereItIsUsedAndNowhereElse(String result) {
    TorchModel model = own(TorchModel.load(Fixtures.withForward("return " + result)));
    assertThat(model.forward(scope, scope.tensor(new float[] {1, 2})).asTensor().toFloatArray())
        .containsExactly(1, 2);
  }

  @Test
  void aFileWithNoChecksumsLoads() throws IOException {
    Path file = Fixtures.path("mlp-scripted.pt");
    // In each entry of the zip directory, the checksum follows the signature and 12 more bytes.
    byte[] edited =
        Files.readString(file, ISO_8859_1)
            .replaceAll("(?s)(PK\1\2.{12}).{4}", "$1\0\0\0\0")
            .getBytes(ISO_8859_1);
    assertThat(edited).isNotEqualTo(Files.readAllBytes(file));
    Case.of(file)
        .get(0)
        .verify(own(TorchModel.load(new ByteArrayInputStream(edited))), Case.TOLERANCE);
  }

  @Test
  void aTraceFromAGpuRunsAfterItWasSavedOnTheCpu() {
    TorchModel model =
        own(
            TorchModel.load(
                Fixtures.edited(
                    Fixtures.path("saved_on_gpu.pt"),
                    (name, content) ->
                        name.endsWith("data.pkl")
                            ? content.replace("X\6\0\0\0cuda:0", "X\3\0\0\0cpu")
                            : content)));
    Tensor result = model.forward(scope, scope.tensor(new float[] {1, 2})).asTensor();
    Case.assertClose(result, scope.tensor(new float[] {12, 23}), 0);
  }

  @Test
  void devicesInAttributesFollowTheModel() {
    Tensor result =
        load("device_attributes.pt").forward(scope, scope.tensor(new float[] {1, 1, 1})).asTensor();
    assertThat(result.toFloatArray()).containsExactly(1, 2, 3);
  }

  @Test
  void filesForMobileSayHowToSaveTheModel() {
    byte[] flatbuffer = {28, 0, 0, 0, 'P', 'T', 'M', 'F', 0, 0, 22, 0};
    assertThatExceptionOfType(ModelLoadException.class)
        .isThrownBy(() -> TorchModel.load(new ByteArrayInputStream(flatbuffer)))
        .withMessageContainingAll("flatbuffer", "save method");
    String optimized = "return ops.prepacked.linear_clamp_run(x, self.bias0)";
    assertThatExceptionOfType(ModelLoadException.class)
        .isThrownBy(() -> TorchModel.load(Fixtures.withForward(optimized)))
        .withMessageContainingAll("optimize_for_mobile", "without that step");
  }
}
