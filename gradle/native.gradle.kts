// Fetches libtorch, builds the Rust library, and lays both out as the loader expects them in a jar.

import java.security.DigestInputStream
import java.security.MessageDigest
import java.util.HexFormat

val cache = extra["cache"] as File
val libtorchVersion = property("libtorch") as String
val pins = file("gradle/libtorch/$libtorchVersion.txt")
val libtorchRelease = "$libtorchVersion-${property("libtorchRevision")}"
extra["libtorchRelease"] = libtorchRelease

val processors = (gradle.extra["processors"] as List<*>).map { "$it" }
val host = processors.first()
fun libtorch(processor: String) = cache.resolve("libtorch-$libtorchRelease-$processor")
processors.forEach { extra["libtorch-$it"] = libtorch(it) }
extra["libtorchHome"] = libtorch(host)

val withTools = file("gradle/with-tools").path
val patchelf = "patchelf=0.19"
val crossTools = "gxx_impl_linux-aarch64=15.2 sysroot_linux-aarch64=2.28 qemu-execve-aarch64=10.2"
val crossPrefix = "aarch64-conda-linux-gnu-"
extra["crossTools"] = crossTools

processors.forEach { processor ->
    tasks.register<Exec>("fetchLibtorch-$processor") {
        onlyIf { !libtorch(processor).resolve("build-version").exists() }
        val cross = if (processor == host) emptyList() else listOf(withTools, crossTools)
        val assemble = listOf("gradle/libtorch/assemble", libtorchVersion, processor, libtorch(processor))
        commandLine(cross + listOf(withTools, patchelf) + assemble + if (processor == host) "" else crossPrefix)
    }
}
tasks.register("fetchLibtorch") { dependsOn("fetchLibtorch-$host") }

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
fun cargo(name: String, vararg arguments: String, processor: String = host) = tasks.register<Exec>(name) {
    dependsOn("fetchLibtorch-$processor", copyWorkspace)
    workingDir = workspace
    commandLine(listOf("cargo", *arguments).filter { isDefault || it != "--locked" })
    environment("LIBTORCH", libtorch(processor))
    environment("LD_LIBRARY_PATH", libtorch(host).resolve("lib"))
    if (processor != host) {
        dependsOn("addArmTarget")
        commandLine = listOf(withTools, crossTools) + commandLine
        environment("CARGO_BUILD_TARGET", "aarch64-unknown-linux-gnu")
        environment("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "${crossPrefix}gcc")
        // Cargo would split a whole path at its spaces.
        environment("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", "tests/arm/emulate")
        environment("TARGET_CXX" to "${crossPrefix}g++", "TARGET_CC" to "${crossPrefix}gcc", "TARGET_AR" to "${crossPrefix}ar")
    }
}
tasks.register<Exec>("addArmTarget") { commandLine("rustup", "--quiet", "target", "add", "aarch64-unknown-linux-gnu") }

fun built(processor: String) = workspace.resolve(if (processor == host) "target/release" else "target/$processor-unknown-linux-gnu/release")
fun bridge(processor: String) = files(listOf("libtorchscope.so", "libtorchscope_preload.so").map(built(processor)::resolve))
val withTestHooks = built(host).resolve("examples/libwith_test_hooks.so")

processors.forEach { processor ->
    // In one run of Cargo, the two libraries are linked side by side.
    val targets = if (processor == host) arrayOf("--lib", "--examples") else arrayOf("--lib")
    cargo("cargoBuild-$processor", "build", "--release", "--locked", *targets, processor = processor).configure {
        // Declared so that Gradle looks at the files afresh. Cargo decides what is up to date.
        outputs.files(bridge(processor), listOfNotNull(withTestHooks.takeIf { processor == host }))
        outputs.upToDateWhen { false }
    }
}
val test = arrayOf("test", "--release", "--locked", "--lib")
val cargoTest = cargo("cargoTest", *test)
if (gradle.extra["isCrossBuilding"] == true) {
    cargo("cargoTestArm", *test, "-p", "torchscope-kernels", processor = "aarch64")
}

val largePageTests = listOf(16, 64).map { kib ->
    val kernel = workspace.resolve("target/pages-$kib.so")
    val compile = tasks.register<Exec>("compilePages$kib") {
        inputs.file("tests/pages/large_pages.cpp")
        outputs.file(kernel)
        commandLine("g++", "-std=c++23", "-shared", "-fPIC", "-Wall", "-Werror", "-DPAGE_BYTES=${kib * 1024}", inputs.files.singleFile, "-o", kernel)
    }
    // LD_PRELOAD cannot hold a space, so the library is named from the crate's folder.
    val runner = "target.'cfg(unix)'.runner = ['env', 'LD_PRELOAD=../../target/${kernel.name}']"
    val poolTests = arrayOf("address_space::", "block::", "heap::", "pinned::", "pool::")
    cargo("cargoTestPages$kib", *test, "--config", runner, "--", *poolTests)
        .apply { configure { dependsOn(compile) } }
}
val clippy = cargo("clippy", "clippy", "--release", "--locked", "--all-targets", "--", "--deny", "warnings")
val rustfmt = cargo("rustfmt", "fmt", "--check")
val formatRust = cargo("formatRust", "fmt")

tasks.named("check") { dependsOn(cargoTest, largePageTests, clippy, rustfmt) }
tasks.register("format") {
    description = "Formats all code."
    dependsOn(formatRust)
}

/** Copies libraries to their place in a jar, with an index that lets the loader check its cache. */
fun bundle(task: String, name: String, processor: String, libraries: FileCollection, facts: (File) -> Map<String, String>) =
    tasks.register<Sync>(task) {
        val folder = "META-INF/torchscope/linux-$processor/$name"
        dependsOn(if (name == "libtorch") "fetchLibtorch-$processor" else "cargoBuild-$processor")
        inputs.property("libtorch", libtorchVersion)
        from(libraries) { into(folder) }
        rename(withTestHooks.name, "libtorchscope.so")
        into(layout.buildDirectory.dir("bundles/$task"))
        doLast {
            val placed = destinationDir.resolve(folder)
            val files = placed.listFiles()!!.sortedBy { it.name }
            // A conda compiler records its own folder there.
            if (name == "bridge") providers.exec { commandLine(listOf(withTools, patchelf, "patchelf", "--remove-rpath") + files) }.result.get()
            val digest = MessageDigest.getInstance("SHA-256")
            files.forEach { DigestInputStream(it.inputStream(), digest).use { all -> all.transferTo(java.io.OutputStream.nullOutputStream()) } }
            val index = mapOf("id" to "$name-${HexFormat.of().formatHex(digest.digest(), 0, 8)}", "libtorch" to libtorchVersion) +
                facts(placed) + files.associate { "file.${it.name}" to "${it.length()}" }
            placed.resolve("index.properties").writeText(index.entries.joinToString("") { "$it\n" })
        }
    }

/** The newest symbol versions that the bridge needs are the floor that the loader names. */
fun floor(folder: File): Map<String, String> {
    val needs = providers.exec { commandLine("readelf", "--version-info", folder.resolve("libtorchscope.so")) }.standardOutput.asText.get()
    return listOf("GLIBC", "GLIBCXX", "CXXABI").associate { library ->
        val versions = Regex("Name: ${library}_([\\d.]+) +Flags: none").findAll(needs).map { it.groupValues[1] }
        library.lowercase() to versions.maxBy { version -> version.split('.').joinToString("") { it.padStart(3, '0') } }
    }
}

processors.forEach {
    bundle("libtorchBundle-$it", "libtorch", it, fileTree(libtorch(it).resolve("lib"))) { emptyMap() }
    bundle("bridgeBundle-$it", "bridge", it, bridge(it), ::floor)
}
val testHooksBundle = bundle("testHooksBundle", "bridge", host, files(withTestHooks, bridge(host).last()), ::floor)

// This project's tasks take turns. Those that Java's tests need go first, so that --parallel runs the rest beside them.
val forJars = processors.flatMap { listOf("libtorchBundle-$it", "bridgeBundle-$it") } + "crateLicences"
(largePageTests + cargoTest + clippy).forEach { it.configure { shouldRunAfter(forJars, testHooksBundle) } }

val licenceTool = cache.resolve("cargo-bundle-licenses-5.0.0")
val installLicenceTool = tasks.register<Exec>("installLicenceTool") {
    onlyIf { !licenceTool.resolve("bin").exists() }
    commandLine("cargo", "install", "--quiet", "--debug", "--locked", "--root", licenceTool, "cargo-bundle-licenses@5.0.0")
}
tasks.register<Exec>("crateLicences") {
    description = "Collects the licences of the Rust crates in the bridge."
    dependsOn(installLicenceTool)
    val notices = layout.buildDirectory.file("rust-crates.yaml").get().asFile
    inputs.file("Cargo.lock")
    outputs.file(notices)
    environment("RUST_LOG", "error")
    commandLine(licenceTool.resolve("bin/cargo-bundle-licenses"), "--format", "yaml", "--output", notices)
}

// Tests and programs here run on this machine's libraries. Only what is published has the others too.
subprojects {
    configurations.matching { it.name.endsWith("untimeClasspath") }.configureEach {
        processors.drop(1).forEach { exclude(module = "torchscope-libtorch-linux-$it") }
    }
}
