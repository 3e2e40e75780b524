// Ends a build that ran tests with their count, Rust's and Java's together.

import java.io.ByteArrayOutputStream
import java.util.concurrent.atomic.AtomicLong

val counts = List(3) { AtomicLong() }

tasks.named<Exec>("cargoTest") {
    val output = ByteArrayOutputStream()
    standardOutput = output
    isIgnoreExitValue = true
    doLast {
        print(output)
        for (result in Regex("(\\d+) passed; (\\d+) failed; (\\d+) ignored").findAll(output.toString())) {
            counts.indices.forEach { counts[it].addAndGet(result.groupValues[it + 1].toLong()) }
        }
        executionResult.get().assertNormalExitValue()
    }
}

val summary = tasks.register("testSummary") {
    doLast { println("\n${counts[0]} passed, ${counts[1]} failed, ${counts[2]} skipped") }
}
tasks.named("cargoTest") { finalizedBy(summary) }

allprojects {
    // Last of all, after the linters too.
    summary.configure { mustRunAfter(tasks.matching { it.name == "check" }) }
    tasks.withType<Test>().configureEach {
        // Results depend on the machine's state, and the count must be of tests that ran.
        outputs.upToDateWhen { false }
        finalizedBy(summary)
        addTestListener(object : TestListener {
            override fun beforeSuite(suite: TestDescriptor) {}
            override fun beforeTest(test: TestDescriptor) {}
            override fun afterTest(test: TestDescriptor, result: TestResult) {}
            override fun afterSuite(suite: TestDescriptor, result: TestResult) {
                if (suite.parent == null) {
                    listOf(result.successfulTestCount, result.failedTestCount, result.skippedTestCount)
                        .forEachIndexed { index, count -> counts[index].addAndGet(count) }
                }
            }
        })
    }
}
