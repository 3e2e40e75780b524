description = "A JUnit 5 check that fails a test which leaves torchscope's native memory behind"

dependencies {
    api(project(":torchscope"))
    api(libs.junit.api)
    testImplementation(project(":support"))
    testImplementation(libs.junit.launcher)
}

tasks.jar { manifest.attributes("Automatic-Module-Name" to "dev.torchscope.junit") }

// These leak on purpose, and NoNativeLeaksTest runs them itself.
tasks.test { exclude("**/Specimens*") }
