// `./dev publish` writes the Maven artifacts to build/repository/, or to -Prepository=URL.

subprojects.filter { it.name.startsWith("torchscope") }.forEach { module ->
    module.apply(plugin = "maven-publish")
    module.configure<JavaPluginExtension> {
        withSourcesJar()
        withJavadocJar()
    }
    module.tasks.named<Jar>("jar") { from(rootDir.resolve("LICENSE")) { into("META-INF") } }
    module.tasks.named<Javadoc>("javadoc") {
        (options as CoreJavadocOptions).addBooleanOption("Xdoclint:all,-missing", true)
        (options as CoreJavadocOptions).addBooleanOption("Werror", true)
    }
    module.tasks.named("check") { dependsOn("javadoc") }

    module.configure<PublishingExtension> {
        repositories.maven { url = uri(findProperty("repository") ?: rootProject.layout.buildDirectory.dir("repository")) }
        publications.create<MavenPublication>("maven") {
            from(module.components["java"])
            pom {
                name = module.name
                description = module.provider { module.description }
                url = providers.gradleProperty("projectUrl")
                scm { url = providers.gradleProperty("projectUrl") }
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
}
