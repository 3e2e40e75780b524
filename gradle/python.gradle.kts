// The Python that exports models and lints its own code. Running a model needs none.

val cache = extra["cache"] as File
val venv = cache.resolve("python")
val requirements = file("tests/fixtures/generator/requirements.txt")
val generator = file("tests/fixtures/generator")

val createPython = tasks.register<Exec>("createPython") {
    onlyIf { !venv.resolve("bin/pip").exists() }
    commandLine("python3", "-m", "venv", venv)
}

val installPython = tasks.register<Exec>("installPython") {
    dependsOn(createPython)
    val installed = venv.resolve("installed.txt")
    onlyIf { !installed.exists() || installed.readText() != requirements.readText() }
    commandLine(venv.resolve("bin/pip"), "install", "--quiet", "--no-compile", "-r", requirements)
    doLast { requirements.copyTo(installed, overwrite = true) }
}

fun python(name: String, vararg arguments: Any) = tasks.register<Exec>(name) {
    dependsOn(installPython)
    commandLine(venv.resolve("bin/python"), *arguments)
    environment("PYTHONPATH", file("tools"))
    // Container images often set this, and each run would then compile PyTorch's modules again.
    environment.remove("PYTHONDONTWRITEBYTECODE")
}

val linters = listOf(
    python("ruff", "-m", "ruff", "check"),
    python("ruffFormat", "-m", "ruff", "format", "--check"),
    python("mypy", "-m", "mypy"),
    python("importCycles", "tests/imports/cycles.py", "rust"),
)
tasks.named("check") { dependsOn(linters) }
val formatPython = python("formatPython", "-m", "ruff", "format")
tasks.named("format") { dependsOn(formatPython) }

python("fixtures", generator.resolve("fixtures.py"), file("tests/fixtures/models")).configure {
    description = "Makes the committed test models again."
}

// Each of these exports into the cache, once for each version of the generator.
mapOf(
    "RealModels" to "real_models",
    "Architectures" to "architectures",
    "RealPrograms" to "real_programs",
    "Packages" to "packages",
    "RealPackages" to "real_packages",
    "Peers" to "peers",
    "Recipes" to "recipes",
).forEach { (name, script) ->
    val sources = listOf("$script.py", "networks.py", "reference.py", "requirements.txt")
        .map(generator::resolve) + listOfNotNull(file("tools/export_model.py").takeIf { script == "recipes" })
    val version = sources.map { it.readText() }.hashCode().toString()
    val folder = cache.resolve("models/$script")
    val stamp = folder.resolve("version")
    python("export$name", generator.resolve("$script.py"), folder).configure {
        onlyIf { !stamp.exists() || stamp.readText() != version }
        doLast { stamp.writeText(version) }
    }
}
tasks.named("exportPeers") { dependsOn("exportRealModels", "exportRealPrograms") }

// Its one other dependency sends telemetry.
python("installOpenVino", "-m", "pip", "install", "--quiet", "--no-deps", "openvino==2026.5.1")
