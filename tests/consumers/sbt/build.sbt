scalaVersion := "3.3.7"
crossScalaVersions := Seq("2.13.18", "3.3.7")

resolvers += "torchscope" at sys.env("TORCHSCOPE_REPOSITORY")

libraryDependencies ++= Seq(
  "dev.torchscope" % "torchscope" % "0.1.0",
  "dev.torchscope" % "torchscope-cpu" % "0.1.0" % Runtime,
  "org.typelevel" %% "cats-effect" % "3.6.3"
)
