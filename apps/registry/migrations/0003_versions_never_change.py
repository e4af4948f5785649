import django.db.models.deletion
from django.db import migrations, models

# Versions were only ever retired together with all that came before them.
KEEP_RETIREMENTS = """
    UPDATE registry_reachpoint SET retired_up_to = (
        SELECT MAX(number) FROM registry_pointversion WHERE point_id = registry_reachpoint.id AND retired
    )
    WHERE id IN (SELECT point_id FROM registry_pointversion WHERE retired)"""


class Migration(migrations.Migration):

    dependencies = [
        ('registry', '0002_inferred_action'),
    ]

    operations = [
        migrations.AlterField(
            model_name='pointversion',
            name='point',
            field=models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.PROTECT, related_name='versions', to='registry.reachpoint'),
        ),
        migrations.AddField(
            model_name='reachpoint',
            name='retired_up_to',
            field=models.PositiveIntegerField(default=0, editable=False),
        ),
        migrations.RunSQL(KEEP_RETIREMENTS),
        migrations.RemoveField(model_name='pointversion', name='retired'),
        migrations.RemoveField(model_name='pointversion', name='superseded_at'),
    ]
