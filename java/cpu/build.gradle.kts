description = "Brings in PyTorch's libtorch for the CPU, on Linux x86-64 and Arm"

dependencies {
    rootProject.subprojects.filter { it.name.startsWith("torchscope-libtorch") }.forEach { runtimeOnly(project(it.path)) }
}

tasks.jar { manifest.attributes("Automatic-Module-Name" to "dev.torchscope.cpu") }
