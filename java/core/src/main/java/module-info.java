/** Runs PyTorch models in scopes that release native memory deterministically. */
module dev.torchscope {
  requires static transitive org.jspecify;
  requires static jdk.jfr;
  requires java.management;

  exports dev.torchscope;
}
