// `./dev publish` writes the Maven artifacts to build/repository/, or to -Prepository=URL.
// With -Psigning.gnupg.keyName=KEY it signs them, and zips them for Maven Central.

val published = uri(findProperty("repository") ?: layout.buildDirectory.dir("repository"))
val isSigned = hasProperty("signing.gnupg.keyName")
check(!isSigned || hasProperty("projectUrl")) { "Maven Central requires the project's address. Add -PprojectUrl=URL." }
check(!isSigned || gradle.extra["isCrossBuilding"] == true) { "A release is for both processors. Build it on x86-64." }
val modules = subprojects.filter { it.name.startsWith("torchscope") }

modules.forEach { module ->
    module.apply(plugin = "maven-publish")
    module.configure<JavaPluginExtension> {
        withSourcesJar()
        withJavadocJar()
    }
    module.tasks.named<Jar>("jar") { from(rootDir.resolve("LICENSE")) { into("META-INF") } }
    module.tasks.named<Javadoc>("javadoc") {
        (options as CoreJavadocOptions).addBooleanOption("Xdoclint:all,-missing", true)
        (options as CoreJavadocOptions).addBooleanOption("Werror", true)
        // They would be most of each release's upload.
        (options as CoreJavadocOptions).addBooleanOption("-no-fonts", true)
    }
    module.tasks.named("check") { dependsOn("javadoc") }

    module.configure<PublishingExtension> {
        repositories.maven { url = published }
        publications.create<MavenPublication>("maven") {
            from(module.components["java"])
            pom {
                name = module.name
                description = module.provider { module.description }
                url = providers.gradleProperty("projectUrl")
                scm {
                    url = providers.gradleProperty("projectUrl")
                    connection = providers.gradleProperty("projectUrl").map { "scm:git:$it" }
                    developerConnection = connection
                }
                developers { developer { name = "The torchscope maintainers" } }
                licenses {
                    license {
                        name = "Apache-2.0"
                        url = "https://www.apache.org/licenses/LICENSE-2.0"
                    }
                }
            }
        }
    }
    module.tasks.withType<PublishToMavenRepository>().configureEach {
        enabled = !("libtorch" in module.name && rootProject.hasProperty("withoutLibtorch"))
    }
    if (isSigned) {
        module.apply(plugin = "signing")
        // Gradle knows a key by its name alone, and would keep the signatures of an earlier key of that name.
        module.tasks.withType<Sign>().configureEach { outputs.upToDateWhen { false } }
        module.configure<SigningExtension> {
            useGpgCmd()
            sign(module.the<PublishingExtension>().publications)
        }
    }
}

// libtorch has a bundle of its own, which is uploaded only when its version changes.
val bundles = modules.groupBy { if ("libtorch" in it.name) "libtorch" else "torchscope" }.map { (name, members) ->
    tasks.register<Zip>("${name}CentralBundle") {
        dependsOn(members.map { "${it.path}:publish" })
        from(provider { File(published) }) {
            members.forEach { include("dev/torchscope/${it.name}/${it.version}/*") }
            exclude("**/*.asc.*", "**/*.sha256", "**/*.sha512")
        }
        includeEmptyDirs = false
        entryCompression = ZipEntryCompression.STORED
        destinationDirectory = provider { layout.projectDirectory.dir(File(published).parent) }
        archiveFileName = "central-$name-${members.first().version}.zip"
    }
}
tasks.register("publish") { if (isSigned && published.scheme == "file") dependsOn(bundles) }
