// Fetches libtorch, builds the Rust library, and lays both out as the loader expects them in a jar.

import java.security.DigestInputStream
import java.security.MessageDigest
import java.util.HexFormat

val libtorchVersion = property("libtorch") as String
val pins = file("gradle/libtorch/$libtorchVersion.txt")
val libtorch = (extra["cache"] as File).resolve("libtorch-$libtorchVersion")
extra["libtorchHome"] = libtorch

fun run(vararg command: Any): String {
    val process = ProcessBuilder(command.map { it.toString() }).redirectErrorStream(true).start()
    val output = process.inputReader().readText()
    check(process.waitFor() == 0) { "${command.joinToString(" ")} failed:\n$output" }
    return output
}

val fetchLibtorch = tasks.register("fetchLibtorch") {
    description = "Takes libtorch's headers and CPU libraries out of PyTorch's own wheels."
    val done = libtorch.resolve("build-version")
    onlyIf { !done.exists() }
    doLast {
        run(
            "python3", "-m", "pip", "download", "--no-deps", "--require-hashes", "-r", pins, "-d", temporaryDir,
            "--only-binary=:all:", "--python-version=3.12", "--platform=manylinux_2_28_x86_64",
            "--platform=manylinux_2_25_x86_64", "--platform=manylinux2014_x86_64",
        )
        val wheels = temporaryDir.listFiles()!!.associateBy({ it.name.substringBefore('-') }, ::zipTree)
        val libraries = listOf("libc10.so", "libtorch_cpu.so", "libgomp.so.1", "libcudart.so.*", "libcupti.so.*")
        sync {
            into(libtorch)
            includeEmptyDirs = false
            wheels.forEach { (name, wheel) ->
                from(wheel) {
                    include("torch/include/**", "*.dist-info/licenses/**", "*.dist-info/License.txt")
                    include(libraries.map { "**/lib/$it" })
                    eachFile {
                        path = when {
                            path.startsWith("torch/include/") -> path.removePrefix("torch/")
                            ".dist-info/" in path -> "licenses/$name/" + path.substringAfter("-info/").removePrefix("licenses/")
                            else -> "lib/${this.name}"
                        }
                    }
                }
            }
        }
        delete(temporaryDir)
        val lib = libtorch.resolve("lib")
        run("strip", "--strip-all", lib.resolve("libtorch_cpu.so"))
        // The wheel's libtorch.so pulls in all of CUDA. This one pulls in the CPU libraries alone.
        run(
            "g++", "-shared", "-x", "c++", "/dev/null", "-o", lib.resolve("libtorch.so"), "-L$lib",
            "-Wl,-soname,libtorch.so,-rpath,\$ORIGIN,--no-as-needed", "-ltorch_cpu",
        )
        done.writeText(libtorchVersion)
    }
}

// Cargo.toml names the default tch. Another is built from a copy of the sources that names that one.
val tch = pins.readLines().first().removePrefix("# tch ")
val isDefault = "tch = \"$tch\"" in file("Cargo.toml").readText()
val workspace = if (isDefault) rootDir else file("build/rust-$libtorchVersion")
val copyWorkspace = tasks.register<Sync>("copyWorkspace") {
    onlyIf { !isDefault }
    inputs.property("tch", tch)
    from(rootDir) { include("rust/**", "Cargo.*") }
    filesMatching("Cargo.toml") { filter { it.replace(Regex("^(tch|torch-sys) = .*"), "$1 = \"$tch\"") } }
    into(file("build/rust-$libtorchVersion"))
    preserve { include("target/**") }
}

// Everything uses the release profile, so that tch's C++ is compiled once.
fun cargo(name: String, vararg arguments: String) = tasks.register<Exec>(name) {
    dependsOn(fetchLibtorch, copyWorkspace)
    workingDir = workspace
    commandLine(listOf("cargo", *arguments).filter { isDefault || it != "--locked" })
    environment("LIBTORCH", libtorch)
    environment("LD_LIBRARY_PATH", libtorch.resolve("lib"))
}

val bridge = workspace.resolve("target/release/libtorchscope.so")
val preload = bridge.resolveSibling("libtorchscope_preload.so")
val cargoBuild = cargo("cargoBuild", "build", "--release", "--locked")
cargoBuild.configure {
    // Declared so that Gradle looks at the file afresh. Cargo decides what is up to date.
    outputs.files(bridge, preload)
    outputs.upToDateWhen { false }
}
val cargoTest = cargo("cargoTest", "test", "--release", "--locked", "--lib")
val clippy = cargo("clippy", "clippy", "--release", "--locked", "--all-targets", "--", "--deny", "warnings")
val rustfmt = cargo("rustfmt", "fmt", "--check")
val formatRust = cargo("formatRust", "fmt")

tasks.named("check") { dependsOn(cargoTest, clippy, rustfmt) }
tasks.register("format") {
    description = "Formats all code."
    dependsOn(formatRust)
}

/** Copies libraries to their place in a jar, with an index that lets the loader check its cache. */
fun bundle(name: String, producer: Any, libraries: FileCollection, facts: () -> Map<String, String>) =
    tasks.register<Sync>("${name}Bundle") {
        dependsOn(producer)
        val folder = "META-INF/torchscope/linux-x86_64/$name"
        inputs.property("libtorch", libtorchVersion)
        from(libraries) { into(folder) }
        into(layout.buildDirectory.dir("bundles/$name"))
        doLast {
            val files = libraries.sortedBy { it.name }
            val digest = MessageDigest.getInstance("SHA-256")
            files.forEach { DigestInputStream(it.inputStream(), digest).use { all -> all.transferTo(java.io.OutputStream.nullOutputStream()) } }
            val index = mapOf("id" to "$name-${HexFormat.of().formatHex(digest.digest(), 0, 8)}", "libtorch" to libtorchVersion) +
                facts() + files.associate { "file.${it.name}" to "${it.length()}" }
            destinationDir.resolve("$folder/index.properties").writeText(index.entries.joinToString("") { "$it\n" })
        }
    }

bundle("libtorch", fetchLibtorch, fileTree(libtorch.resolve("lib"))) { emptyMap() }
bundle("bridge", cargoBuild, files(bridge, preload)) {
    // The newest symbol versions that it needs are the floor that the loader names.
    val needs = run("readelf", "--version-info", bridge)
    listOf("GLIBC", "GLIBCXX", "CXXABI").associate { library ->
        val versions = Regex("Name: ${library}_([\\d.]+) +Flags: none").findAll(needs).map { it.groupValues[1] }
        library.lowercase() to versions.maxBy { version -> version.split('.').joinToString("") { it.padStart(3, '0') } }
    }
}
