// The formatters and linters for C++ and shell, and the search for crates that nothing uses.

val tools = "clang-format=22.1 cppcheck=2.20 go-shfmt=3.13 shellcheck=0.11 cargo-machete=0.9"
val sources = fileTree(rootDir) { include("dev", ".ci/*", "gradle/**", "rust/**", "tests/**").exclude("**/build/**") }
val cpp = sources.filter { it.extension in listOf("cpp", "h") }
val shell = sources.filter { it.canExecute() && it.useLines { lines -> lines.firstOrNull() } == "#!/usr/bin/env bash" }

fun tool(name: String, files: FileCollection, vararg command: String) = tasks.register<Exec>(name) {
    commandLine("gradle/with-tools", tools, *command)
    argumentProviders.add(CommandLineArgumentProvider { files.map { it.path } })
}

val cppcheck = arrayOf("--quiet", "--language=c++", "--enable=warning,performance,portability", "--error-exitcode=1")
val linters = listOf(
    tool("cppFormat", cpp, "clang-format", "--dry-run", "--Werror"),
    tool("cppcheck", cpp, "cppcheck", *cppcheck),
    tool("shellFormat", shell, "shfmt", "--indent=2", "--case-indent", "--diff"),
    tool("shellcheck", shell, "shellcheck"),
    tool("unusedCrates", files("rust"), "cargo-machete"),
)
val formatters = listOf(
    tool("formatCpp", cpp, "clang-format", "-i"),
    tool("formatShell", shell, "shfmt", "--indent=2", "--case-indent", "--write"),
)
tasks.named("check") { dependsOn(linters) }
tasks.named("format") { dependsOn(formatters) }
