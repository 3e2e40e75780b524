plugins { java }

repositories {
    maven(System.getenv("TORCHSCOPE_REPOSITORY"))
    mavenCentral()
}

dependencies {
    implementation("dev.torchscope:torchscope:0.1.0")
    runtimeOnly("dev.torchscope:torchscope-cpu:0.1.0") {
        // Optional: this saves downloading the other processor's libtorch.
        val other = if (System.getProperty("os.arch") == "aarch64") "x86_64" else "aarch64"
        exclude(module = "torchscope-libtorch-linux-$other")
    }

    testImplementation("dev.torchscope:torchscope-junit:0.1.0")
    testImplementation("org.junit.jupiter:junit-jupiter:5.14.5")
    testRuntimeOnly("org.junit.platform:junit-platform-launcher")
}

tasks.test {
    useJUnitPlatform()
    jvmArgs("--enable-native-access=ALL-UNNAMED")
    testLogging.events("passed", "failed")
}
