/** Finds, unpacks and loads the native libraries. The module does not export this package. */
@NullMarked
package dev.torchscope.loader;

import org.jspecify.annotations.NullMarked;
