"""The weights of step 0: pretrained ones, grafted on the spot where none ship, and a head that is yet to be fitted."""

from dataclasses import replace

from torch import nn

from transom.console import log
from transom.engine.graft.grafter import Grafter
from transom.engine.graft.plan import RUNNING_KEYS, GraftRequest, Photos, plan_graft
from transom.engine.runs.folder import GRAFT, RunFolder
from transom.engine.runs.lifecycle import carry_out
from transom.engine.runs.ranks import Ranks
from transom.engine.training.plan import TrainingPlan
from transom.engine.training.start import Start, pretrained_network, random_network
from transom.models.folder import read_spec
from transom.models.pretrained import changed_options, has_weights
from transom.models.swin_weights import public_swin
from transom.tasks.pixels import seed_everything


def _grafted(plan: TrainingPlan, ranks: Ranks) -> Start:
    """A brief graft on the training images, in a folder of the run's."""
    name, training = plan.request.start.name, plan.recipe.training
    folder, options = RunFolder(plan.folder.path / GRAFT, "graft"), changed_options(name, plan.recipe.options)
    if "result" not in folder.read_record():
        what = f"{name} with these options" if options else name
        log.info("no weights ship for %s, so it is first grafted from Swin on the training images", what)
        values = options | {"steps": training.graft_steps, "seed": training.seed}
        values |= {"image_size": min(224, *plan.example_shape)} | plan.running.model_dump(include=RUNNING_KEYS)
        photos = Photos(plan.inputs.root, plan.samples, plan.task.spec.preprocessing, plan.request.data_names)
        request = GraftRequest(public_swin(name), name, photos, values, from_shipped=True)
        result = carry_out(Grafter(plan_graft(request, folder, ranks.device), Ranks(ranks.device)))
        log.info("the graft agrees with Swin on %.0f%% of images; it is kept in %s", result["agreement"], folder.path)
    return replace(plan.request.start, spec=read_spec(folder.path), folder=folder.path)


def _network_on_first_rank(plan: TrainingPlan, ranks: Ranks) -> nn.Module:
    task, recipe, asked = plan.task, plan.recipe, plan.request.start
    can_start = asked.from_scratch or asked.folder or has_weights(asked.name, recipe.options)
    start = asked if can_start else _grafted(plan, ranks)
    seed_everything(recipe.training.seed)
    if start.from_scratch:
        return random_network(task, recipe.options).to(ranks.device)
    network = pretrained_network(task, recipe.options, start).to(ranks.device)
    if reason := start.why_a_new_head(task):
        if asked.folder and asked.spec.classes and not asked.spec.class_ids:
            log.warning("warning: the head of %s is not kept, since %s; a new one starts", asked.name, reason)
        plan.objective.start_head(network)
    elif not plan.keeps_head:
        log.info("the head of %s is kept, and only the classes that it lacks start afresh", asked.name)
    return network


def starting_network(plan: TrainingPlan, ranks: Ranks) -> nn.Module:
    """The same weights on every rank, on its device."""
    if ranks.count == 1:
        return _network_on_first_rank(plan, ranks)
    network = random_network(plan.task, plan.recipe.options)
    network.load_state_dict(ranks.from_first(lambda: _network_on_first_rank(plan, ranks).cpu().state_dict()))
    return network.to(ranks.device)
