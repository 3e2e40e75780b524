description = "Runs tests on an arm64 JVM under QEMU"

dependencies {
    runtimeOnly(libs.junit.console)
    runtimeOnly(libs.junit.jupiter)
    runtimeOnly(project(":fuzz"))
}

val tested = listOf(":torchscope", ":fuzz", ":stress").onEach(::evaluationDependsOn)
val classes = files(
    tested.map { project(it).the<SourceSetContainer>()["test"].output },
    configurations.runtimeClasspath,
    rootProject.tasks.named("libtorchBundle-aarch64"),
)

fun emulated(name: String, vararg selectors: String) = tasks.register<Exec>(name) {
    dependsOn(":bridgeBundle-aarch64", classes)
    val properties = mapOf(
        "project.root" to rootDir,
        "project.slowdown" to 10,
        "junit.jupiter.execution.timeout.default" to "30m",
        "junit.jupiter.execution.timeout.thread.mode.default" to "separate_thread",
        "project.models" to (rootProject.extra["cache"] as File).resolve("models"),
    ).map { "-D${it.key}=${it.value}" }
    commandLine(
        listOf(rootDir.resolve("gradle/with-tools"), rootProject.extra["crossTools"], file("emulate"), "java") +
            listOf("-Xmx1g", "-XX:TieredStopAtLevel=1", "--enable-native-access=ALL-UNNAMED") + properties
    )
    val junit = listOf("org.junit.platform.console.ConsoleLauncher", "execute", "--disable-banner", "--fail-if-no-tests")
    argumentProviders.add(CommandLineArgumentProvider { listOf("-cp", classes.asPath) + junit + selectors })
}

emulated("checkArmQuickly", *listOf("Export", "Tensor").map { "--select-class=dev.torchscope.${it}Test" }.toTypedArray())
    .configure { description = "The part of checkArm that takes a minute." }

emulated(
    "checkArm",
    "--scan-class-path=${project(":torchscope").layout.buildDirectory.get()}/classes/java/test",
).configure {
    description = "Runs the kernels' tests, the core tests, the fuzzer and a real model on Arm, under emulation."
    dependsOn(":cargoTestArm", "fuzzOnArm", "realModelOnArm")
}
emulated("fuzzOnArm", "--select-method=dev.torchscope.fuzz.FuzzTest#autoBehavesAsNone")
emulated("realModelOnArm", "--select-iteration=method:dev.torchscope.stress.RealModelTest#matchesPyTorchByDefault(java.lang.String)[0]")
    .configure { dependsOn(":exportRealModels") }
