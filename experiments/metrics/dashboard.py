"""`ginrl dashboard`: saves the table of panels as a view of a wandb project."""

from ...data import UserError
from .panels import FILMS, PANELS, SECTIONS


def save_dashboard(project: str, entity: str | None = None) -> str:
    """Adds a view in which the seeds of a method are one line, and returns its address."""
    import wandb
    import wandb_workspaces.reports.v2 as plots
    import wandb_workspaces.workspaces as views
    from wandb.sdk.lib.service.service_connection import WandbApiFailedError

    sections = {name: views.Section(name, is_open=True) for name in SECTIONS}
    for panel in PANELS:
        sections[panel.section].panels.append(plots.LinePlot(title=panel.title, x=panel.x, y=list(panel.metrics)))
    sections["Score"].panels.append(plots.MediaBrowser(title="Dev episodes", media_keys=list(FILMS.values())))
    by_group = views.RunsetSettings(groupby=[views.Metric("Group")])
    try:
        entity = entity or wandb.Api().default_entity
        if entity is None:
            raise UserError("Your wandb account has no default team. Give --entity.")
        return views.Workspace(entity, project, "ginrl", list(sections.values()), runset_settings=by_group).save().url
    except (wandb.Error, WandbApiFailedError) as error:
        raise UserError(f"wandb did not save the dashboard of the project '{project}': {error}") from error
