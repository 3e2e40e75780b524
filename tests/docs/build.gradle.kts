description = "Compiles the Java in the README and docs/, and runs the recipes"

dependencies {
    testImplementation(project(":support"))
    testImplementation(project(":demo"))
    testRuntimeOnly(project(":torchscope-junit"))
    testRuntimeOnly(project(":torchscope-micrometer"))
    // Its classes alone, for the code that the migration guide starts from.
    testRuntimeOnly(libs.javacpp.pytorch) { isTransitive = false }
    testRuntimeOnly(libs.javacpp)
}

tasks.test { filter.includeTestsMatching("*DocsTest") }

tasks.register<Test>("realModels") {
    description = "Exports the recipes' models by name, and runs the programs in the README and the recipes."
    dependsOn(":recipeJars", ":exportRecipes")
    testClassesDirs = sourceSets.test.get().output.classesDirs
    classpath = sourceSets.test.get().runtimeClasspath
    filter.excludeTestsMatching("*DocsTest")
    systemProperty("project.python", (rootProject.extra["cache"] as File).resolve("python/bin/python"))
}
