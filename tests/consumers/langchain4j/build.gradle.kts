plugins { java }

repositories {
    maven(System.getenv("TORCHSCOPE_REPOSITORY"))
    mavenCentral()
}

dependencies {
    implementation("dev.torchscope:torchscope:0.1.0")
    runtimeOnly("dev.torchscope:torchscope-cpu:0.1.0")
    implementation("dev.langchain4j:langchain4j-core:1.24.0")
    implementation("ai.djl.huggingface:tokenizers:0.40.0")

    testImplementation("dev.torchscope:torchscope-junit:0.1.0")
    testImplementation("org.junit.jupiter:junit-jupiter:6.1.3")
    testRuntimeOnly("org.junit.platform:junit-platform-launcher")
}

tasks.test {
    useJUnitPlatform()
    jvmArgs("--enable-native-access=ALL-UNNAMED")
    // Without these, DJL's tokenizer contacts a cloud metadata address.
    environment("OPT_OUT_TRACKING" to true, "DJL_OFFLINE" to true)
    testLogging.events("passed", "failed")
}
