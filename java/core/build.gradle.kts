description = "Runs PyTorch models from the JVM, with deterministic release of native memory"

tasks.processResources { from(rootProject.tasks.named("bridgeBundle")) }

dependencies { testImplementation(project(":support")) }
