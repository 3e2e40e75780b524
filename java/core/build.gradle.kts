description = "Runs PyTorch models from the JVM, with deterministic release of native memory"

val bridges = (gradle.extra["processors"] as List<*>).map { ":bridgeBundle-$it" }

tasks.processResources {
    // Cross-building takes minutes, so the jar gets another processor's bridge only in a build that asks for that.
    dependsOn(bridges.first())
    mustRunAfter(bridges)
    bridges.forEach { bridge ->
        val folder = rootProject.layout.buildDirectory.dir("bundles/${bridge.drop(1)}")
        from(folder) { exclude { !gradle.taskGraph.hasTask(bridge) } }
    }
    from(files(rootProject.tasks.named("crateLicences"), "licenses")) { into("META-INF/licenses") }
    from("NOTICE") { into("META-INF") }
    // The bridge has libtorch's inline functions compiled in.
    from((rootProject.extra["libtorchHome"] as File).resolve("licenses/torch/LICENSE")) { into("META-INF/licenses/torch") }
}
tasks.withType<AbstractPublishToMaven>().configureEach { dependsOn(bridges) }

dependencies { testImplementation(project(":support")) }
