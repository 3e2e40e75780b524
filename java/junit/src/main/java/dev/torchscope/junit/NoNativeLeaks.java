package dev.torchscope.junit;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Inherited;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;
import org.junit.jupiter.api.extension.ExtendWith;

/**
 * Fails a test that leaves a scope open or drops a model without closing it, and shows where each
 * came from. Put it on a test or on a class.
 *
 * <p>The check covers {@code @BeforeEach} and {@code @AfterEach}. What is opened in
 * {@code @BeforeAll} or a static initialiser is shared and not a leak, and nor is a model that is
 * still reachable, such as one that a singleton loads on first use.
 *
 * <p>A test answers for what any thread opens while it runs. With parallel execution it answers for
 * its own thread, and for other threads only while they run code written inside its method.
 */
@Documented
@Inherited
@Retention(RetentionPolicy.RUNTIME)
@Target({ElementType.TYPE, ElementType.METHOD})
@ExtendWith(LeakExtension.class)
public @interface NoNativeLeaks {}
