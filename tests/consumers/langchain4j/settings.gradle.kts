rootProject.name = "embedding-model"
