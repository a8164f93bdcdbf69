import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0012_peer_details"),
    ]

    operations = [
        migrations.AddField(
            model_name="session",
            name="refused_runtime",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="sessions_app.runtime",
            ),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(
                condition=models.Q(("refused_runtime__isnull", False)),
                fields=["refused_runtime"],
                name="layover_session_refused",
            ),
        ),
    ]
