"""Swagger UI. It shares the console's origin, and so its key, so its files are pinned by hash."""

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

router = APIRouter(include_in_schema=False)

_FILES = "https://cdn.jsdelivr.net/npm/swagger-ui-dist@5.36.0"
_PAGE = f"""<!doctype html>
<title>same-serve</title>
<link rel="stylesheet" href="{_FILES}/swagger-ui.css" crossorigin="anonymous"
  integrity="sha384-z/AtSaOHGn5MJ5auAHXUypohywlIWLBZo1jeGmhdpVIbCnFhxAH92cwdV41oyINc">
<div id="routes"></div>
<script src="{_FILES}/swagger-ui-bundle.js" crossorigin="anonymous"
  integrity="sha384-fUpRgC19yPykTqzdrUbdAg8NTiu16NEKf9U12J+IJWCg8/1mEI8f2+PEIz60Wyd+"></script>
<script>SwaggerUIBundle({{url: "openapi.json", dom_id: "#routes", deepLinking: true}})</script>
"""


@router.get("/docs")
async def docs() -> HTMLResponse:
    return HTMLResponse(_PAGE)
