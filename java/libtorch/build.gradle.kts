// The jar of one processor's libtorch. Its version is libtorch's, so a release of torchscope does not repeat it.

val processor = projectDir.name
description = "PyTorch's libtorch for the CPU on Linux $processor, for torchscope to load"
version = rootProject.extra["libtorchRelease"] as String

// It has no code, and its POM must not change with our own dependencies.
configurations.compileOnlyApi { dependencies.clear() }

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
                when (processor) {
                    "aarch64" -> "MIT" to "https://opensource.org/license/mit"
                    else -> "Intel Simplified Software License" to "https://www.intel.com/content/www/us/en/developer/articles/license/end-user-license-agreement.html"
                },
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
