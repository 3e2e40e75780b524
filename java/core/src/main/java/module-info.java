/** Runs PyTorch models in scopes that release native memory deterministically. */
module dev.torchscope {
  requires static transitive org.jspecify;
  requires java.management;

  exports dev.torchscope;
}
