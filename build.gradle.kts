plugins {
    base
    `jvm-ecosystem`
}

// Downloads that outlive a checkout.
extra["cache"] = File(System.getenv("XDG_CACHE_HOME") ?: "${System.getProperty("user.home")}/.cache", "torchscope")

listOf("native", "python", "java", "linters", "publishing", "summary").forEach { apply(from = "gradle/$it.gradle.kts") }

val host = (gradle.extra["processors"] as List<*>).first()
val dist = tasks.register<Sync>("dist") {
    description = "Puts the jars that a program needs in build/dist/."
    from(listOf("", "-cpu", "-libtorch-linux-$host").map { project(":torchscope$it").tasks.named("jar") })
    into(layout.buildDirectory.dir("dist"))
}

val tokenizers = configurations.create("tokenizers")
dependencies {
    tokenizers(libs.djl.tokenizers)
    tokenizers(libs.slf4j.nop)
}

tasks.register<Sync>("recipeJars") {
    description = "Puts the jars that the recipes need in build/recipes/."
    from(dist, tokenizers)
    into(layout.buildDirectory.dir("recipes"))
}

val sbtLauncher = configurations.create("sbtLauncher") { isTransitive = false }
dependencies { sbtLauncher(libs.sbt.launcher) }

tasks.register<Exec>("consumers") {
    description = "Builds and runs the examples against the published artifacts. -Ponly=sbt,spark picks some."
    dependsOn(subprojects.map { module -> module.tasks.matching { it.name == "publish" } })
    dependsOn("exportRecipes")
    val models = (project.extra["cache"] as File).resolve("models/recipes")
    commandLine("tests/consumers/run", layout.buildDirectory.dir("repository").get(), gradle.gradleHomeDir!!, models)
    val only = (findProperty("only") as String?)?.split(",").orEmpty()
    argumentProviders.add(CommandLineArgumentProvider { listOf(sbtLauncher.singleFile.path) + only })
}

val checkBundles = tasks.register<Exec>("checkBundles") {
    description = "Signs the artifacts with a throwaway key, and checks them against Maven Central's rules."
    dependsOn(subprojects.map { module -> module.tasks.matching { it.name == "publish" } })
    commandLine("tests/publishing/run")
}
if (gradle.extra["isCrossBuilding"] == true) {
    tasks.named("consumers") { finalizedBy(checkBundles) }
} else if (host == "aarch64") {
    // There is nothing to emulate.
    listOf("checkArm", "checkArmQuickly").forEach { tasks.register(it) { dependsOn("check") } }
}

// The kit is for another libtorch, so it is a build of its own, after which the jars are of that version.
val gpuKit = tasks.register<Exec>("gpuKit") {
    description = "Builds build/gpu-kit/, for a host that has PyTorch 2.11.0 and nothing else."
    commandLine("./dev", "--project-cache-dir=build/gpu-kit-cache", "-Plibtorch=2.11.0", ":gpu:assembleKit")
}

tasks.register<Exec>("gpuKitOnCpu") {
    description = "Builds the GPU kit, and runs it on the CPU."
    dependsOn(gpuKit)
    commandLine("build/gpu-kit/run", "--device", "cpu", "--results", "build/gpu-kit-results.txt")
    val libtorch = "libtorch-2.11.0-${project.property("libtorchRevision")}-$host"
    environment("TORCHSCOPE_LIBTORCH", (project.extra["cache"] as File).resolve(libtorch))
}
