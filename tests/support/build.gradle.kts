description = "What the tests and benchmarks share"

dependencies {
    api(project(":torchscope"))
    api(libs.assertj)
    api(libs.junit.api)
    runtimeOnly(project(":torchscope-cpu"))
}
