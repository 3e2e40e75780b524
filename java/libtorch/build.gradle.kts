// The jar of one processor's libtorch. Its version is libtorch's, so a release of torchscope does not repeat it.

val processor = projectDir.name
description = "PyTorch's libtorch for the CPU on Linux $processor, for torchscope to load"
version = rootProject.extra["libtorchRelease"] as String

tasks.jar {
    from(rootProject.tasks.named("libtorchBundle-$processor"))
    val fetched = (rootProject.extra["libtorch-$processor"] as File).resolve("licenses")
    from(files(fetched, "licenses", "../licenses")) { into("META-INF/licenses") }
    from("NOTICE") { into("META-INF") }
    manifest.attributes("Automatic-Module-Name" to "dev.torchscope.libtorch.$processor")
}

configure<PublishingExtension> {
    publications.named<MavenPublication>("maven") {
        pom.licenses {
            mapOf(
                "BSD-3-Clause" to "https://opensource.org/license/bsd-3-clause",
                "GPL-3.0-or-later WITH GCC-exception-3.1" to "https://www.gnu.org/licenses/gcc-exception-3.1.html",
            ).forEach { (identifier, address) ->
                license {
                    name = identifier
                    url = address
                    comments = "META-INF/NOTICE lists each library with its licence"
                }
            }
        }
    }
}
