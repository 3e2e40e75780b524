description = "The differential fuzzer, and the sweep of bad arguments"

dependencies { api(project(":support")) }

tasks.register<Test>("fuzz") {
    description = "Runs the fuzzer and the sweep at length. -Pseed=N starts from another seed."
    testClassesDirs = sourceSets.test.get().output.classesDirs
    classpath = sourceSets.test.get().runtimeClasspath
    systemProperty("junit.jupiter.execution.timeout.default", "60m")
    systemProperty("project.fuzz", "long")
    systemProperty("project.seed", findProperty("seed") ?: 0)
    testLogging.showStandardStreams = true
}

tasks.test { useJUnitPlatform { excludeTags("real") } }

tasks.register<Test>("realModels") {
    description = "Runs the fuzzer on graphs that PyTorch exports."
    testClassesDirs = sourceSets.test.get().output.classesDirs
    classpath = sourceSets.test.get().runtimeClasspath
    useJUnitPlatform { includeTags("real") }
}

tasks.withType<Test>().configureEach {
    if (name != "test") dependsOn(":installPython")
    systemProperty("project.python", (rootProject.extra["cache"] as File).resolve("python/bin/python"))
}
