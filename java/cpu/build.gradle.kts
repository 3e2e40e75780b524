description = "PyTorch's libtorch for the CPU on Linux x86-64, for torchscope to load"

val libtorchHome: File by rootProject.extra

tasks.jar {
    from(rootProject.tasks.named("libtorchBundle"))
    from(libtorchHome.resolve("licenses")) { into("META-INF/licenses") }
    from("NOTICE") { into("META-INF") }
    manifest.attributes("Automatic-Module-Name" to "dev.torchscope.cpu")
}

configure<PublishingExtension> {
    publications.named<MavenPublication>("maven") {
        pom.licenses {
            mapOf(
                "BSD-3-Clause" to "libc10 and libtorch_cpu, with the third-party licences in META-INF/licenses/torch",
                "GPL-3.0-or-later WITH GCC-exception-3.1" to "libgomp",
                "LicenseRef-NVIDIA-Proprietary" to "libcudart and libcupti; see META-INF/licenses",
            ).forEach { (identifier, covers) ->
                license {
                    name = identifier
                    comments = covers
                }
            }
        }
    }
}
