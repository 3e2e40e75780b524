rootProject.name = "torchscope-build"

dependencyResolutionManagement { repositories { mavenCentral() } }

mapOf(
    "torchscope" to "java/core",
    "torchscope-cpu" to "java/cpu",
    "torchscope-junit" to "java/junit",
    "torchscope-micrometer" to "java/micrometer",
    "demo" to "java/demo",
    "support" to "tests/support",
    "bench" to "tests/bench",
    "docs" to "tests/docs",
    "fuzz" to "tests/fuzz",
    "gpu" to "tests/gpu",
    "stress" to "tests/stress",
).forEach { (name, folder) ->
    include(name)
    project(":$name").projectDir = file(folder)
}

// This machine's processor comes first. On x86-64, Arm's libraries are cross-built if libtorch is pinned for Arm too.
val pins = file("gradle/libtorch/${providers.gradleProperty("libtorch").get()}.txt").readLines()
val pinned = pins.first { it.startsWith("# processors ") }.split(" ").drop(2)
val processors = if (System.getProperty("os.arch") == "aarch64") listOf("aarch64") else pinned
val isCrossBuilding = processors.size > 1
gradle.extra["processors"] = processors
gradle.extra["isCrossBuilding"] = isCrossBuilding
processors.forEach {
    include("torchscope-libtorch-linux-$it")
    project(":torchscope-libtorch-linux-$it").apply {
        projectDir = file("java/libtorch/$it")
        buildFileName = "../build.gradle.kts"
    }
}
if (isCrossBuilding) {
    include("arm")
    project(":arm").projectDir = file("tests/arm")
}
