import cats.effect.unsafe.implicits.global
import cats.effect.{IO, Resource}
import dev.torchscope.{NativeMemory, TensorScope, TorchModel}

import java.nio.file.Path
import scala.concurrent.duration._
import scala.concurrent.{Await, ExecutionContext, Future}
import scala.jdk.FutureConverters._
import scala.util.Using

/** `sbt +run` runs this under Scala 2.13 and then 3, in one JVM and two class loaders. */
object Main {
  private val addOne = Path.of(sys.env("MODELS"), "add_one-scripted.pt")

  def score(model: TorchModel, features: Array[Float]): Array[Float] =
    Using.resource(TensorScope.open()) { scope =>
      model.forward(scope, scope.tensor(features)).asTensor.toFloatArray
    }

  /** A scope belongs to no thread, so it can span the steps of a Future. No thread waits for the call. */
  def scoreLater(model: TorchModel, feature: Float)(implicit pool: ExecutionContext): Future[Float] = {
    val scope = TensorScope.open()
    Future(scope.scalar(feature))
      .flatMap(input => model.forwardAsync(scope, input).asScala)
      .map(_.asTensor.toFloatArray()(0))
      .andThen { case _ => scope.close() }
  }

  /** Cancelling the IO cancels the future, which stops the call. */
  def scoreInIo(model: TorchModel, feature: Float): IO[Float] =
    Resource.fromAutoCloseable(IO(TensorScope.open())).use { scope =>
      IO.fromCompletableFuture(IO(model.forwardAsync(scope, scope.scalar(feature))))
        .map(_.asTensor.toFloatArray()(0))
    }

  /** Gives up on a call that would never end, and waits until it has stopped. */
  def cancelInIo(): IO[Float] = {
    val endless = "def forward(self, x):\n  while bool(x > 0):\n    pass\n  return x"
    Resource.fromAutoCloseable(IO.blocking(TorchModel.compile(endless))).use { model =>
      val stopped = (IO.sleep(10.millis) >> IO(model.metrics.failed)).iterateUntil(_ == 1)
      scoreInIo(model, 1f).timeoutTo(1.second, IO.pure(-1f)) <* stopped.timeout(1.minute)
    }
  }

  def passScalaValues(): String = Using.Manager { use =>
    val model = use(TorchModel.compile(
      """def forward(self, n: int, x: float, big: int, ids: List[int], weights: Dict[str, float],
        |            some: Optional[str], none: Optional[int], pair: Tuple[bool, List[float]]):
        |  return n, x, big, ids, weights, some, none, pair
        |""".stripMargin))
    val scope = use(TensorScope.open())
    model
      .forward(scope, 1, 2.5, BigInt(3), Seq(4, 5), Map("a" -> 6), Some("b"), None, (true, Array(7f)))
      .toString
  }.get

  def main(args: Array[String]): Unit = {
    Using.resource(TorchModel.load(addOne)) { model =>
      implicit val pool: ExecutionContext = ExecutionContext.global
      assert(score(model, Array(1f, 2f)).toSeq == Seq(2f, 3f))
      val scores = Future.traverse((1 to 100).toList)(n => scoreLater(model, n.toFloat))
      assert(Await.result(scores, 1.minute).sum == 5150f)
      assert(scoreInIo(model, 41f).unsafeRunSync() == 42f)
    }
    assert(cancelInIo().unsafeRunSync() == -1f)
    val echoed = passScalaValues()
    assert(echoed == "TUPLE[1, 2.5, 3, LIST[4, 5], DICT[a=6.0], b, None, TUPLE[true, LIST[7.0]]]", echoed)
    assert(NativeMemory.outstandingBytes == 0)
    println("Using, Futures, cats-effect and Scala's values; 0 bytes outstanding")
  }
}
