plugins {
    base
    `jvm-ecosystem`
}

// Downloads that outlive a checkout.
extra["cache"] = File(System.getenv("XDG_CACHE_HOME") ?: "${System.getProperty("user.home")}/.cache", "torchscope")

listOf("native", "python", "java", "publishing", "summary").forEach { apply(from = "gradle/$it.gradle.kts") }

tasks.register<Sync>("dist") {
    description = "Puts the jars that a program needs in build/dist/."
    from(listOf(":torchscope", ":torchscope-cpu").map { project(it).tasks.named("jar") })
    into(layout.buildDirectory.dir("dist"))
}
