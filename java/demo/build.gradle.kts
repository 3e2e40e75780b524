description = "What ./dev demo runs"

dependencies {
    implementation(project(":torchscope"))
    runtimeOnly(project(":torchscope-cpu"))
    testImplementation(project(":support"))
}

tasks.processResources { from(rootDir.resolve("tests/fixtures/models/image_service-scripted.pt")) }

tasks.register<JavaExec>("demo") {
    description = "Runs the image service, or with `./dev demo MODEL SHAPE...` your own model."
    classpath = sourceSets.main.get().runtimeClasspath
    mainClass = "dev.torchscope.demo.Demo"
    // A fixed heap, so that what moves in the resident size is native.
    jvmArgs("-Xms512m", "-Xmx512m", "-XX:+AlwaysPreTouch", "--enable-native-access=ALL-UNNAMED")
    workingDir(findProperty("demo.folder") ?: rootDir)
    args((findProperty("demo.arguments") as String?)?.lines().orEmpty())
}
