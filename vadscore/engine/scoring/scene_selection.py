"""A selection that also embeds each unit's crops, and outputs the unit with its classified scene."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from vadscore.engine.scoring.model import EmbeddingModel
from vadscore.engine.scoring.policies import Policy
from vadscore.engine.scoring.scheduler import WorkItem
from vadscore.engine.scoring.selection import Selection, Skipped
from vadscore.engine.video.windows import Window
from vadscore.scores.crops import CropMatcher
from vadscore.store.questions import Question
from vadscore.store.records import Scene, ScoredUnit


@dataclass(eq=False, slots=True)
class _PendingScene:
    scene: Scene | None
    items_by_region: dict[int, WorkItem]


class SceneSelection(Selection):
    """Crops share batches with frames. Under overload they expire first, and their regions then have no embedding."""

    def __init__(
        self, policy: Policy, is_provisional: bool, model: EmbeddingModel, questions: Sequence[Question]
    ) -> None:
        from vadscore.engine.regions import RegionClassifier  # It imports OpenCV.

        super().__init__(policy, model.interpolate_units, is_provisional)
        self._classifier = RegionClassifier(model.embed_sentences)
        self._crop_queries = {
            question: get_crop_query()
            for question in questions
            if (get_crop_query := model.get_classifier(question).get_crop_query)
        }
        self._matcher = CropMatcher(self._crop_queries)
        self._scenes: deque[_PendingScene] = deque()  # One for each window that has not been output.
        self._crop_requests: list[WorkItem] = []
        self._outstanding_crops: set[WorkItem] = set()
        self._held_outputs: deque[Any] = deque()

    @property
    def is_idle(self) -> bool:
        return super().is_idle and not self._held_outputs

    def add_window(self, window: Window[Any], is_admitted: bool = True) -> None:
        if window.stored_unit and self._crop_queries:  # Its stored answers include crops, so they cannot be repeated.
            window = replace(window, stored_unit=None)
        items = {
            index: WorkItem(Window(window.span, (group,), window.prompt), window.prompt.key, is_optional=True)
            for index, group in window.crops
        }
        self._crop_requests += items.values()
        self._outstanding_crops.update(items.values())
        self._scenes.append(_PendingScene(window.scene, items))
        super().add_window(window, is_admitted)

    def add_results(self, items: Sequence[WorkItem]) -> None:
        self._outstanding_crops.difference_update(items)
        super().add_results(items)

    def abandon(self) -> None:
        self._crop_requests.clear()
        self._outstanding_crops.clear()
        super().abandon()

    def pop_requests(self) -> list[WorkItem]:
        requests = super().pop_requests() + self._crop_requests
        self._crop_requests = []
        return requests

    def pop_outputs(self) -> list[Any]:
        self._held_outputs.extend(super().pop_outputs())
        outputs = []
        while self._held_outputs:
            output = self._held_outputs[0]
            if isinstance(output, ScoredUnit | Skipped):
                if not self._outstanding_crops.isdisjoint(self._scenes[0].items_by_region.values()):
                    break
                scene = self._complete_scene(self._scenes.popleft())
                if isinstance(output, ScoredUnit) and output.scene is not scene:
                    output = self._matcher.match_unit(replace(output, scene=scene))
            self._held_outputs.popleft()
            outputs.append(output)
        return outputs

    def _complete_scene(self, pending: _PendingScene) -> Scene | None:
        scene = pending.scene
        if scene and pending.items_by_region:
            regions = list(scene.regions)
            for index, item in pending.items_by_region.items():
                if item.result:
                    regions[index] = replace(regions[index], embedding=item.result.embedding)
            scene = replace(scene, regions=tuple(regions))
        return scene and self._classifier.classify(scene)
