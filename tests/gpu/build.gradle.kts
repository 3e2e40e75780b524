description = "The GPU checks, and the kit that carries them to a host with nothing but PyTorch"

dependencies { implementation(project(":fuzz")) }

val runtime = layout.buildDirectory.dir("runtime").get().asFile
val javaRuntime = tasks.register<Exec>("javaRuntime") {
    onlyIf { !runtime.exists() }
    commandLine(
        "${System.getProperty("java.home")}/bin/jlink", "--add-modules=java.base,java.logging,java.management",
        "--compress=zip-9", "--strip-debug", "--no-header-files", "--no-man-pages", "--output", runtime,
    )
    // Its table of symbols takes megabytes.
    doLast { providers.exec { commandLine("strip", runtime.resolve("lib/server/libjvm.so")) }.result.get() }
}

// The host's own may be older than the compiler that built the bridge.
val cppRuntime = layout.buildDirectory.file("libstdc++.so.6").get().asFile
val stripCppRuntime = tasks.register<Exec>("stripCppRuntime") {
    outputs.file(cppRuntime)
    commandLine("sh", "-c", "strip -o \"$0\" \"$(g++ -print-file-name=libstdc++.so.6)\"", cppRuntime)
}

// `./dev gpuKit` runs this with -Plibtorch=2.11.0.
tasks.register<Sync>("assembleKit") {
    dependsOn(javaRuntime)
    from(stripCppRuntime)
    into(rootProject.layout.buildDirectory.dir("gpu-kit"))
    from("kit") { filePermissions { unix("755") } }
    from(rootDir.resolve("tests/fixtures/generator")) { include("packages.py", "real_models.py", "reference.py") }
    from(runtime) {
        into("java")
        exclude("**/*.jsa")
        filePermissions { unix("755") }
    }
    from(files(tasks.jar, configurations.runtimeClasspath)) {
        into("lib")
        exclude("torchscope-cpu*", "torchscope-libtorch*", "byte-buddy*")
    }
    from(rootDir) { include("tests/fixtures/models/**") }
    doLast {
        val bytes = destinationDir.walk().filter { it.isFile }.sumOf { it.length() }
        println("The kit takes ${bytes / 1_000_000} MB.")
        check(bytes < 55_000_000) { "It must stay under 55 MB." }
    }
}
