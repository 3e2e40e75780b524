plugins { java }

repositories {
    maven(System.getenv("TORCHSCOPE_REPOSITORY"))
    mavenCentral()
}

dependencies {
    implementation("dev.torchscope:torchscope:0.1.0")
    runtimeOnly("dev.torchscope:torchscope-cpu:0.1.0")

    testImplementation("dev.torchscope:torchscope-junit:0.1.0")
    testImplementation("org.junit.jupiter:junit-jupiter:5.14.5")
    testRuntimeOnly("org.junit.platform:junit-platform-launcher")
}

tasks.test {
    useJUnitPlatform()
    jvmArgs("--enable-native-access=ALL-UNNAMED")
    testLogging.events("passed", "failed")
}
