description = "Micrometer gauges for torchscope's native memory"

dependencies {
    api(project(":torchscope"))
    api(libs.micrometer)
    testImplementation(project(":support"))
}

tasks.jar { manifest.attributes("Automatic-Module-Name" to "dev.torchscope.micrometer") }
