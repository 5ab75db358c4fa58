"""History and rollback."""

import asyncio

from fastapi import APIRouter

from same_client.schemas import Checkpoint, CheckpointList
from same_server.api.transport import TheService
from same_train.checkpoints.manifest import Manifest

router = APIRouter(prefix="/checkpoints", tags=["checkpoints"])


@router.get("")
async def list_checkpoints(service: TheService) -> CheckpointList:
    """Oldest first."""
    history, active = await asyncio.to_thread(service.store.history), service.host.active
    return CheckpointList(data=[_shown(own, m, own == active) for own, m in history.items()])


@router.post("/{id}/activate")
async def activate_checkpoint(service: TheService, id: str) -> Checkpoint:
    """Requests that have begun end on the route that they began with. A prefix of `id` will do."""
    return _shown(*await service.host.activate(id), active=True)


def _shown(checkpoint: str, manifest: Manifest, active: bool) -> Checkpoint:
    return Checkpoint(
        id=checkpoint,
        parent=manifest.parent,
        created=manifest.created,
        change=manifest.change,
        tasks=[task.name for task in manifest.tasks],
        active=active,
        scores={task.name: task.score for task in manifest.tasks},
        experts={task.name: task.expert_shares for task in manifest.tasks},
    )
