"""Make the Prefect server send each alert of the flow to the address in CTXROT_WEBHOOK."""

import os
from datetime import timedelta

from prefect.automations import Automation
from prefect.blocks.webhook import Webhook
from prefect.events.actions import CallWebhook
from prefect.events.schemas.automations import EventTrigger, Posture

NAME = "ctxrot-alerts"

block = Webhook(url=os.environ["CTXROT_WEBHOOK"], headers={"Content-Type": "application/json"})
Automation(
    name=NAME,
    trigger=EventTrigger(
        expect={"ctxrot.*"}, posture=Posture.Reactive, threshold=1, within=timedelta(0)
    ),
    actions=[
        CallWebhook(
            block_document_id=block.save(NAME, overwrite=True),
            payload='{"text": {{ event.payload.message | tojson }}}',
        )
    ],
).create()
