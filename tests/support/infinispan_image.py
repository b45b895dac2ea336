"""An image of the real Infinispan server, from Maven Central, with the official image's paths and
variables.
"""

import io
import shutil
import subprocess
import tarfile

import pytest

from stackwire_engine.tools.catalogue import BUSYBOX
from stackwire_sandbox.images import busybox_layer, write_image

NAME = "localhost/infinispan:test"
_POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>test</groupId><artifactId>image</artifactId><version>1</version>
<dependencies><dependency>
<groupId>org.infinispan</groupId><artifactId>infinispan-server-runtime</artifactId><version>15.2.5.Final</version>
</dependency><dependency>
<groupId>org.infinispan</groupId><artifactId>infinispan-server-runtime</artifactId><version>15.2.5.Final</version>
<classifier>loader</classifier>
</dependency></dependencies></project>
"""
_JAVA = "/opt/java/bin/java -Xmx400m -XX:TieredStopAtLevel=1 -cp '/opt/infinispan/lib/*'"
_SERVER = f"""#!/bin/sh
cd /opt/infinispan/server/conf
printf '#$ALGORITHM=clear$\\n%s=%s\\n' "$USER" "$PASS" > users.properties
echo "$USER=admin" > groups.properties
exec {_JAVA} -Djava.util.logging.manager=org.infinispan.server.loader.LogManager \\
  org.infinispan.server.Bootstrap -s /opt/infinispan/server "$@"
"""
_LOGGING = """<Configuration><Appenders><Console name="out"/></Appenders>
<Loggers><Root level="INFO"><AppenderRef ref="out"/></Root></Loggers></Configuration>
"""
_FILES = {
    "infinispan/bin/launch.sh": _SERVER,
    "infinispan/server/conf/log4j2.xml": _LOGGING,
    "gossiprouter/bin/launch.sh": f'#!/bin/sh\nexec {_JAVA} org.jgroups.stack.GossipRouter "$@"\n',
}


def assembled(folder):
    """Returns the image's archive."""
    if not (shutil.which("mvn") and shutil.which("jlink")):
        pytest.skip("a real Infinispan needs Maven and a JDK, 17 or later, on PATH")
    opt = folder / "opt"
    for name, text in _FILES.items():
        (opt / name).parent.mkdir(parents=True)
        (opt / name).write_text(text)
        (opt / name).chmod(0o755)
    (folder / "pom.xml").write_text(_POM)
    fetch = [
        "mvn",
        "-q",
        "-B",
        "dependency:copy-dependencies",
        f"-DoutputDirectory={opt}/infinispan/lib",
    ]
    subprocess.run(fetch, cwd=folder, check=True)
    modules = "java.se,jdk.crypto.ec,jdk.management.agent,jdk.naming.dns,jdk.net,jdk.unsupported"
    subprocess.run(["jlink", f"--add-modules={modules}", f"--output={opt}/java"], check=True)

    with_system_libraries = [opt / "java/lib/server/libjvm.so", opt / "java/lib/libzip.so"]
    layer = io.BytesIO(busybox_layer(BUSYBOX.ensure(print).path, with_system_libraries))
    with tarfile.open(fileobj=layer, mode="a") as files:
        files.add(opt, "opt")
    write_image(
        folder / "image.tar", [NAME], layer.getvalue(), [], ["/opt/infinispan/bin/launch.sh"]
    )
    return folder / "image.tar"
