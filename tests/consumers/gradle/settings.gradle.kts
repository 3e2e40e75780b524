rootProject.name = "stress-test"
