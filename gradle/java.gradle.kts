// What every Java module shares: the compiler's and linters' settings, and how tests run.

val libs = the<VersionCatalogsExtension>().named("libs")
fun library(name: String) = libs.findLibrary(name).get()

// Error Prone and the formatter use javac's internals.
val javacInternals = listOf("api", "code", "comp", "file", "main", "model", "parser", "processing", "tree", "util")
    .map { "--add-opens=jdk.compiler/com.sun.tools.javac.$it=ALL-UNNAMED" }

subprojects {
    apply(plugin = "java-library")

    dependencies {
        "compileOnlyApi"(library("jspecify"))
        "testImplementation"(library("junit-jupiter"))
        "testImplementation"(library("assertj"))
        "testRuntimeOnly"(library("junit-launcher"))
    }

    the<SourceSetContainer>().configureEach {
        dependencies.add(annotationProcessorConfigurationName, library("errorprone"))
        dependencies.add(annotationProcessorConfigurationName, library("nullaway"))
    }

    tasks.withType<JavaCompile>().configureEach {
        val nullAway = if (name == "compileTestJava") "OFF" else "ERROR"
        options.release = 25
        options.encoding = "UTF-8"
        options.isFork = true
        options.forkOptions.jvmArgs = javacInternals + "-XX:TieredStopAtLevel=1"
        options.compilerArgs.addAll(
            listOf(
                "-Xlint:all", "-Werror", "-XDcompilePolicy=simple", "--should-stop=ifError=FLOW",
                "-Xplugin:ErrorProne -XepExcludedPaths:.*/build/generated/.* -Xep:NullAway:$nullAway " +
                    "-XepOpt:NullAway:AnnotatedPackages=dev.torchscope",
            )
        )
    }

    tasks.withType<Test>().configureEach {
        useJUnitPlatform()
        maxHeapSize = "1g"
        jvmArgs("-Xcheck:jni", "--enable-native-access=ALL-UNNAMED")
        // One operator or a load ignores interrupts, so only a thread of its own lets a hung test fail.
        systemProperty("junit.jupiter.execution.timeout.default", "15m")
        systemProperty("junit.jupiter.execution.timeout.thread.mode.default", "separate_thread")
        systemProperty("project.root", rootDir)
        systemProperty("project.models", (rootProject.extra["cache"] as File).resolve("models"))
        // Without these, DJL contacts a cloud metadata address.
        environment("OPT_OUT_TRACKING" to true, "DJL_OFFLINE" to true)
        inputs.dir(rootDir.resolve("tests/fixtures/models"))
        testLogging {
            events("failed", "skipped")
            exceptionFormat = org.gradle.api.tasks.testing.logging.TestExceptionFormat.FULL
        }
        // -Xcheck:jni only prints what it finds, straight to the JVM's own output.
        val log = temporaryDir.resolve("jvm.log")
        jvmArgs("-XX:+UnlockDiagnosticVMOptions", "-XX:+LogVMOutput", "-XX:LogFile=$log")
        doLast {
            val warnings = log.readLines().filter { "WARNING" in it || "Warning:" in it }
            check(warnings.isEmpty()) { "-Xcheck:jni found:\n${warnings.distinct().joinToString("\n")}" }
        }
    }
}

val formatter = configurations.create("formatter")
dependencies { formatter(library("formatter")) }

fun formatter(name: String, vararg options: String) = tasks.register<JavaExec>(name) {
    classpath = formatter
    mainClass = "com.google.googlejavaformat.java.Main"
    jvmArgs(javacInternals)
    args(*options)
    args(fileTree(rootDir) { include("java/**/src/**/*.java", "tests/**/src/**/*.java").exclude("**/build/**") }.files)
}

val javaFormat = formatter("javaFormat", "--dry-run", "--set-exit-if-changed")
val formatJava = formatter("formatJava", "--replace")
tasks.named("check") { dependsOn(javaFormat) }
tasks.named("format") { dependsOn(formatJava) }
