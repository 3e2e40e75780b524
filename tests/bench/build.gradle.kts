description = "Benchmarks against ONNX Runtime, OpenVINO, JavaCPP, DJL and stock libtorch"

dependencies {
    implementation(project(":support"))
    implementation(libs.jmh.core)
    annotationProcessor(libs.jmh.processor)
    implementation(libs.javacpp.pytorch) { isTransitive = false }
    implementation(libs.javacpp)
    implementation(libs.javacpp.openblas)
    listOf(libs.javacpp.pytorch, libs.javacpp.asProvider(), libs.javacpp.openblas).forEach {
        runtimeOnly(variantOf(it) { classifier("linux-x86_64") }) { isTransitive = false }
    }
    implementation(libs.onnxruntime)
    implementation(libs.langchain4j.minilm)
    implementation(libs.djl.engine)
    runtimeOnly(libs.djl.jni)
    runtimeOnly(libs.slf4j.nop)
}

sourceSets.main { java.srcDir("../consumers/langchain4j/src/main/java") }

// JMH's processor leaves other annotations unclaimed, and JavaCPP's manifests name jars that it does not ship.
tasks.compileJava { options.compilerArgs.add("-Xlint:-processing,-path") }

val cache: File by rootProject.extra
val libtorchHome: File by rootProject.extra
val stock = layout.buildDirectory.file("stock").get().asFile
val djlHome = cache.resolve("djl-libtorch-2.7.1")

val compileStock = tasks.register<Exec>("compileStock") {
    dependsOn(":fetchLibtorch")
    val source = file("src/main/cpp/stock.cpp")
    inputs.file(source)
    outputs.file(stock)
    commandLine(
        "g++", "-std=c++23", "-O2", "-Wall", "-Werror",
        "-isystem", "$libtorchHome/include", source, "-o", stock,
        "-L$libtorchHome/lib", "-Wl,-rpath,$libtorchHome/lib,--no-as-needed", "-ltorch", "-ltorch_cpu", "-lc10",
    )
}

val limits = layout.buildDirectory.file("limits").get().asFile
val compileLimits = tasks.register<Exec>("compileLimits") {
    val source = file("src/main/cpp/limits.cpp")
    commandLine("g++", "-std=c++23", "-O3", "-march=native", "-ffp-contract=fast", "-Wall", "-Werror", source, "-o", limits)
}

val fetchDjlLibtorch = tasks.register<Exec>("fetchDjlLibtorch") {
    onlyIf { !djlHome.resolve("lib/libtorch.so").exists() }
    commandLine("bash", file("fetch-djl-libtorch.sh"), djlHome)
    // The table says so if a peer cannot be had.
    isIgnoreExitValue = true
}

tasks.withType<JavaExec>().configureEach {
    classpath = sourceSets.main.get().runtimeClasspath
    systemProperty("project.root", rootDir)
    systemProperty("project.models", cache.resolve("models"))
    systemProperty("project.stock", stock)
    systemProperty("project.limits", limits)
    systemProperty("project.python", cache.resolve("python/bin/python"))
    systemProperty("project.peers", findProperty("peers") ?: "")
    jvmArgs("--enable-native-access=ALL-UNNAMED")
    args(listOfNotNull(findProperty("only")))
    setEnvironment(environment - setOf("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"))
    environment("ORT_DISABLE_TELEMETRY", 1)
    // Without the first two, DJL contacts a cloud metadata address.
    environment("OPT_OUT_TRACKING" to true, "DJL_OFFLINE" to true, "DJL_CACHE_DIR" to djlHome.resolve("cache"))
    environment("PYTORCH_LIBRARY_PATH" to djlHome.resolve("lib"), "PYTORCH_VERSION" to "2.7.1", "PYTORCH_FLAVOR" to "cpu")
}

tasks.register<JavaExec>("bench") {
    description = "Times whole requests against the peers. -Ponly=REGEX picks workloads, and -Ppeers=REGEX peers."
    dependsOn(":exportPeers", ":exportRealPackages", ":installOpenVino", compileStock, compileLimits, fetchDjlLibtorch)
    mainClass = "dev.torchscope.bench.PeerTable"
}

tasks.register<JavaExec>("benchWide") {
    description = "Compares Optimization.AUTO with NONE on many architectures. -Ponly=REGEX picks models."
    dependsOn(":exportArchitectures", ":exportRealPrograms")
    mainClass = "dev.torchscope.bench.WideTable"
}

tasks.register<JavaExec>("benchNeighbour") {
    description = "Times calls beside one busy Java thread."
    dependsOn(":exportPeers")
    mainClass = "dev.torchscope.bench.NeighbourTable"
}

tasks.register<JavaExec>("benchServing") {
    description = "Measures overload, virtual threads and fairness. -Ponly=overload|virtual|short picks rows."
    dependsOn(":exportRealModels")
    mainClass = "dev.torchscope.bench.ServingTable"
}

tasks.register<JavaExec>("benchThroughput") {
    description = "Measures batching and each precision from many clients, against ONNX Runtime. -Ponly=REGEX picks rows."
    dependsOn(":exportPeers")
    mainClass = "dev.torchscope.bench.ThroughputTable"
}

tasks.register<JavaExec>("benchLangChain") {
    description = "Times the LangChain4j example against LangChain4j's own MiniLM."
    dependsOn(":exportRecipes")
    mainClass = "dev.torchscope.bench.LangChainTable"
}

tasks.register<JavaExec>("benchApi") {
    description = "Times transfers, containers, strings and the report."
    mainClass = "dev.torchscope.bench.ApiTable"
}

val soakChart = tasks.register<JavaExec>("soakChart") {
    description = "Runs the changing-shapes soak on JavaCPP, and draws it beside ours in docs/soak.svg."
    mainClass = "dev.torchscope.bench.SoakChart"
    jvmArgs("-Xms512m", "-Xmx512m", "-XX:+AlwaysPreTouch", "-Dorg.bytedeco.javacpp.maxPhysicalBytes=0")
    args(rootDir.resolve("tests/stress/build/torchscope.csv"), rootDir.resolve("docs/soak.svg"))
}

evaluationDependsOn(":stress")
project(":stress").tasks.named("soak") { finalizedBy(soakChart) }
