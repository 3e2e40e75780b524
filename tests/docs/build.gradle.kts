description = "Compiles the Java in the README and docs/, and runs the recipes"

dependencies {
    testImplementation(project(":support"))
    testRuntimeOnly(project(":torchscope-junit"))
    testRuntimeOnly(project(":torchscope-micrometer"))
    // Its classes alone, for the code that the migration guide starts from.
    testRuntimeOnly(libs.javacpp.pytorch) { isTransitive = false }
    testRuntimeOnly(libs.javacpp)
}

tasks.test { dependsOn(":dist") }
