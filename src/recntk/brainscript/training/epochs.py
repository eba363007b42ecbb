"""The course of a training run: where it starts, each epoch with its validation, and what is saved."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Iterator

from cntk._workers.group import Group
from cntk.ops import combine
from recntk.brainscript import networks
from recntk.brainscript.config import Config, in_epoch
from recntk.brainscript.evaluation import measure, nodes_named
from recntk.brainscript.figures import Criteria, Figure, listed
from recntk.brainscript.log import log, warn, warn_of_unread
from recntk.brainscript.networks import Network
from recntk.brainscript.networks.builders import precision_of
from recntk.brainscript.readers.epochs import Minibatch, Reader
from recntk.brainscript.training.adjustment import Adjustment
from recntk.brainscript.training.checkpoints import Files, Progress
from recntk.brainscript.training.learners import learners_for
from recntk.brainscript.training.settings import Settings
from recntk.brainscript.training.statistics import precompute
from recntk.brainscript.training.steps import Report, Steps, check_criterion


def _criteria(block: Config, network: Network) -> Criteria:
    """The first criterion, which is trained, and then the metrics."""
    criteria = nodes_named(block, "trainCriterionNodeName", network) or network.criteria
    if not criteria:
        raise block.error("trainCriterionNodeName", "The network has no criterion node to train.")
    metrics = nodes_named(block, "evalCriterionNodeName", network) or network.evaluations
    return Criteria(network, [criteria[0], *(name for name in metrics if name not in criteria)])


def _describe(network: Network, names: list[str], is_traced: bool) -> None:
    kinds = [f"{name} = {network.op(name)}" for name in names]
    log("\n".join([f"\nTraining criterion:   {kinds[0]}", *(f"Evaluation criterion: {kind}" for kind in kinds[1:])]))
    shapes = {name: network.shape(name) for name in network.parameters(names[0])}
    start = f"\nTraining {sum(map(math.prod, shapes.values()))} parameters in {len(shapes)} "
    if not is_traced:
        return log(f"{start}parameter tensors.\n")
    counts = network.all_parameters(names[0]), network.count_with_gradient(names[0])
    log(f"{start}out of {counts[0]} parameter tensors and {counts[1]} nodes with gradient:\n")
    for name, shape in shapes.items():
        log(f"\tNode '{name}' (LearnableParameter operation) : [{' x '.join(map(str, shape))}]")


def _just_over(samples: float, minibatches: Iterator[Minibatch]) -> Iterator[Minibatch]:
    while samples >= 0 and (minibatch := next(minibatches, None)):
        samples -= max(column.layout.rows for column in minibatch.columns.values())
        yield minibatch


class _Run:
    """A network in training. An `epoch` is counted from 0, so it is also the number of those that are done."""

    def __init__(self, config: Config, settings: Settings, files: Files, network: Network, group: Group) -> None:
        self._settings, self._files, self._network, self._group = settings, files, network, group
        self._adjustment, self._progress = Adjustment(settings), Progress()
        if not network.is_recurrent:
            network.as_frames()
        self._criteria = criteria = _criteria(settings.block, network)
        operands = [operand for _, operand in network.statistics().values()]
        inputs = combine(list(dict.fromkeys([*criteria.variables, *operands]))).arguments
        self._reader = Reader(config.block("reader"), inputs, "train")
        self._validation = Reader(config.block("cvReader"), criteria.inputs, "train") if "cvReader" in config else None
        if settings.keeps_best and not self._validation:
            raise settings.block.error("saveBestModelPerCriterion", "Choosing the best model needs a cvReader.")
        learners = learners_for(settings.block, network, criteria.names[0])
        self._steps = Steps(settings, criteria, network.features, learners, group)
        self._lanes, self._normalization = self._reader.plan.lanes[0], [0.0, 0.0]

    def start(self, done: int | None) -> None:
        """Computes the statistics that are open, and saves a new network or takes up a checkpoint."""
        settings, network = self._settings, self._network
        _describe(network, self._criteria.names, settings.is_traced)
        if is_open := bool(network.statistics()):
            samples = 0 if settings.precomputes_on_all else settings.epoch_size
            precompute(network, self._reader.epoch(0, samples, settings.sizes[0]))
        if is_open or done is None:
            self._files.change(lambda: network.save(self._files.model(done or 0)))
        if done:
            self._take_up(done)

    def _take_up(self, done: int) -> None:
        progress, learners = self._files.load_state(done)
        if learners is None and done:
            cause = "is missing" if progress is None else "was written by CNTK"
            warn(f"Checkpoint file {cause}. Parameter-learning state (such as momentum) will be reset.")
        self._steps.restore(learners)
        scheduled = self._settings.rate(done, self._lanes) if self._settings.rates else 0
        self._progress = progress or Progress(rate=scheduled)

    def _minibatches(self, epoch: int, size: int) -> Iterator[Minibatch]:
        """An epoch's data. Its dropout depends only on the epoch and the worker, so a resumed run has the same."""
        settings, partition = self._settings, self._steps.partition(epoch)
        self._network.set_dropout(in_epoch(settings.dropout, epoch), partition.rank * settings.epochs + epoch)
        constants = [in_epoch(schedule, epoch) for schedule in settings.normalization]
        changes = [None if new == old else new for new, old in zip(constants, self._normalization, strict=True)]
        if self._network.set_normalization(*changes):
            self._steps.forget_programs()
        self._normalization, is_apart = constants, self._steps.sharing.reads_apart
        return self._reader.epoch(epoch, settings.epoch_size, size, partition, is_apart, self._progress.draws)

    def _trial(self, epoch: int, rate: float, size: int, samples: int) -> float:
        state, momentum = self._steps.state(), self._settings.momentum(epoch, self._lanes)
        minibatches = _just_over(samples / self._steps.partition(epoch).workers, self._minibatches(epoch, size))
        figures = self._steps.run(epoch, rate, momentum, minibatches)
        log(
            f" Finished Mini-Epoch[{epoch + 1}]: {listed(figures)}; "
            f"learningRatePerSample = {rate:.8g}; minibatchSize = {size}"
        )
        self._network.restore(self._files.model(epoch))
        self._steps.restore(state)
        return figures[0].mean

    def _train(self, epoch: int) -> list[Figure]:
        settings, progress, began = self._settings, self._progress, time.perf_counter()
        momentum = settings.momentum(epoch, self._lanes)
        if settings.is_traced:
            effective = momentum ** (
                progress.size * settings.samples_meant(epoch, self._lanes) / in_epoch(settings.sizes, epoch)
            )
            log(
                f"\nStarting Epoch {epoch + 1}: learning rate per sample = {progress.rate:f}  effective momentum = "
                f"{effective:f}  "
                f"momentum as time constant = {-1 / math.log(momentum) if 0 < momentum < 1 else 0:.1f} samples"
                "\n\nStarting minibatch loop."
            )
        expected = (settings.epoch_size or self._reader.sweep * bool(epoch)) / progress.size
        report = Report(settings, epoch, expected, self._steps.board, progress.minibatches)
        figures = self._steps.run(epoch, progress.rate, momentum, self._minibatches(epoch, progress.size), report)
        progress.samples, progress.minibatches = (
            progress.samples + figures[0].samples,
            progress.minibatches + report.done,
        )
        progress.draws = self._reader.draws()
        rest = f"learningRatePerSample = {progress.rate:.8g}; epochTime={time.perf_counter() - began:.6g}s"
        self._summarize(epoch, "Training", figures, f"; totalSamplesSeen = {progress.samples}; {rest}")
        return figures

    def _summarize(self, epoch: int, kind: str, figures: list[Figure], rest: str = "") -> None:
        log(f"Finished Epoch[{epoch + 1:2d} of {self._settings.epochs}]: [{kind}] {listed(figures)}{rest}")
        if board := self._steps.board:
            for figure in figures:
                board.write_value(f"summary/{'test_' * (kind == 'Validate')}{figure.name}", figure.mean, epoch + 1)
            board.flush()

    def _validate(self, epoch: int, reader: Reader) -> list[Figure]:
        figures = measure(self._network, self._criteria, reader, self._group, in_epoch(self._settings.sizes, epoch))
        self._summarize(epoch, "Validate", figures)
        if self._settings.keeps_best:
            best = self._progress.best
            best |= {
                one.name: (one.mean, epoch + 1) for one in figures if one.mean < best.get(one.name, (math.inf,))[0]
            }
            parts = [f"{name} = {value:f} (Epoch {done})" for name, (value, done) in best.items()]
            log(f"Best epoch per criterion so far: [Validate] {'; '.join(parts)}")
        return figures

    def _go_back(self, done: int, lost: int) -> None:
        log(f"Loading (rolling back to) previous model with best training-criterion value: {self._files.model(done)}.")
        self._network.restore(self._files.model(done))
        self._take_up(done)
        self._files.change(lambda: self._files.remove(range(done + 1, lost)))

    def _save(self, done: int, has_model: bool) -> None:
        """The state comes first, as a model is what marks an epoch as done."""
        files, state, adjustment = self._files, self._steps.state(), self._adjustment

        def write() -> None:
            files.save_state(done, self._progress, state)
            if has_model:
                return
            if self._settings.is_traced:
                log(f"SGD: Saving checkpoint model '{files.model(done)}'")
            self._network.save(files.model(done))
            interval = adjustment.interval if adjustment.goes_back else 1
            for older in {done - 1, done - interval} - {done - done % interval}:
                if older >= 0 and not self._settings.keeps_checkpoints:
                    files.remove_state(older)

        files.change(write)

    def epoch(self, epoch: int) -> int | None:
        """Trains an epoch. Gives the next, which may be an earlier one again, or None if training has ended early."""
        settings, adjustment, progress = self._settings, self._adjustment, self._progress
        trial = functools.partial(self._trial, epoch)
        # An interval that is done again may begin within the schedule, whose rate would lose in the same way.
        keeps_rate = progress.is_adjusted and adjustment.interval > 1
        if not adjustment.mode or (epoch < len(settings.rates) and not keeps_rate):
            progress.rate = settings.rate(epoch, self._lanes)
        elif adjustment.mode == "before":
            progress.rate = adjustment.search_rate(epoch, progress, trial)
        if progress.rate < adjustment.least_rate:
            log(
                f"Learn Rate Per Sample for Epoch[{epoch + 1}] = {progress.rate:.8g} is less than "
                f"minLearningRatePerSample {adjustment.least_rate:.8g}. Training complete."
            )
            if adjustment.mode:
                self._save_final()
            return None
        first_rate = settings.rate(0, self._lanes) if settings.rates else 0
        progress.size = adjustment.size(epoch, progress, progress.rate / first_rate if first_rate else 1, trial)
        figures = self._train(epoch)
        validated = self._validate(epoch, self._validation) if self._validation else figures
        judged = validated if adjustment.by_validation else figures
        return self._judge(epoch, judged[: 1 + adjustment.by_metric][-1].mean)

    def _judge(self, epoch: int, latest: float) -> int | None:
        adjustment, done = self._adjustment, epoch + 1
        criterion = adjustment.verdict(epoch, latest, self._progress)
        if criterion is None or not adjustment.applies(epoch):
            check_criterion(latest)
        else:
            if adjustment.goes_back and not criterion <= self._progress.criterion:
                self._go_back(done := done - adjustment.interval, epoch + 1)
            if not adjustment.adjust(criterion, self._progress):
                if self._progress.best:
                    self._save(done, has_model=done <= epoch)
                self._save_final()
                log("Finished training and saved final model\n")
                return None
        if criterion is not None and done > epoch:
            self._progress.criterion = criterion
        self._save(done, has_model=done <= epoch)
        return done

    def _save_final(self) -> None:
        self._files.change(lambda: self._network.save(self._files.final))

    def keep_best(self) -> None:
        """Copies the model that validated best by each figure."""
        for name, (_, done) in self._progress.best.items():
            path = f"{self._files.final}_{name}"
            self._files.change(functools.partial(self._files.copy, done, path))
            log(f"Best epoch for criterion '{name}' is {done} and model {self._files.model(done)} copied to {path}")


def train(config: Config, group: Group) -> None:
    """The action `train`."""
    settings = Settings(config.block("SGD"))
    files = Files(settings.model_path, settings.epochs, group)
    done = files.latest() if config.flag("makeMode", True) else None
    if done == settings.epochs:
        return log(f"Final model exists: {files.final}\nNo further training is necessary.")
    if done is not None:
        log(f"\nStarting from checkpoint. Loading network from '{files.model(done)}'.")
    network = networks.build(config) if done is None else networks.load(files.model(done), precision_of(config))
    if network is None:
        raise config.source.error(f"{config.name} needs a BrainScript-, NDL- or SimpleNetworkBuilder.")
    run = _Run(config, settings, files, network, group)
    # Without building, the settings that only a builder reads would seem unknown.
    warn_of_unread(*[config] if done is None else [settings.block, config.block("reader")])
    run.start(done)
    epoch: int | None = done or 0
    while epoch is not None and epoch < settings.epochs:
        epoch = run.epoch(epoch)
    run.keep_best()
