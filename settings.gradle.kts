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
