description = "Stress tests, the soak, and tests on real models"

dependencies { testImplementation(project(":support")) }

val libtorchHome: File by rootProject.extra
val operators = layout.buildDirectory.file("libtestops.so").get().asFile

val compileOperators = tasks.register<Exec>("compileOperators") {
    dependsOn(":fetchLibtorch")
    val source = file("src/test/cpp/operators.cpp")
    inputs.file(source)
    outputs.file(operators)
    commandLine(
        "g++", "-std=c++23", "-shared", "-fPIC", "-fopenmp", "-Wall", "-Werror", "-isystem", "$libtorchHome/include",
        source, "-o", operators, "-L$libtorchHome/lib", "-ltorch_cpu", "-lc10",
    )
}

tasks.withType<Test>().configureEach {
    testClassesDirs = sourceSets.test.get().output.classesDirs
    classpath = sourceSets.test.get().runtimeClasspath
    systemProperty("project.operators", operators)
    systemProperty("project.libtorch", libtorchHome)
    systemProperty("project.build", layout.buildDirectory.get().asFile)
}

tasks.test {
    dependsOn(compileOperators)
    useJUnitPlatform { excludeTags("real", "realPackages", "faults") }
}

val faults = tasks.register<Test>("faults") {
    description = "Injects faults, through a build of the bridge that has hooks for that."
    dependsOn(compileOperators)
    classpath = files(rootProject.tasks.named("testHooksBundle")) + classpath
    useJUnitPlatform { includeTags("faults") }
}
tasks.check { dependsOn(faults) }

tasks.register<Test>("realModels") {
    description = "Tests against published architectures, as PyTorch exports them, and a small AOTInductor package."
    dependsOn(":exportRealModels", ":exportRealPrograms", ":exportPackages")
    useJUnitPlatform { includeTags("real") }
}

tasks.register<Test>("realPackages") {
    description = "Tests against ResNet-50 and MiniLM as AOTInductor packages, which take minutes to compile."
    dependsOn(":exportRealPackages")
    useJUnitPlatform { includeTags("realPackages") }
}

tasks.register<Test>("soak") {
    description = "Runs the memory scenarios at full length, which takes about an hour with the chart."
    dependsOn(":exportRealModels")
    filter.includeTestsMatching("*SoakTest")
    systemProperty("junit.jupiter.execution.timeout.default", "30m")
    systemProperty("project.soak", "full")
    testLogging.showStandardStreams = true
}
