package dev.torchscope.support;

/** The steps around the image service in the changing-shapes soak, which the peer runs too. */
public final class Chain {
  public static final String BEFORE = "def forward(self, x):\n  return x * 2 - 1\n";
  public static final String AFTER = "def forward(self, x):\n  return torch.sigmoid(x) * 255\n";

  private Chain() {}
}
