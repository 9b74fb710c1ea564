# Makes "run" start the program under QEMU, and talk to its stub through a socket.
set sysroot
set solib-search-path /usr/aarch64-linux-gnu/lib
set breakpoint pending on
python
import atexit, os, subprocess, tempfile, time

class Run(gdb.Command):
    def invoke(self, arguments, from_tty):
        if gdb.selected_inferior().pid:
            gdb.execute("kill")
        socket = os.path.join(tempfile.mkdtemp(dir="/tmp"), "stub")
        program = gdb.current_progspace().filename
        arguments = arguments or gdb.execute("show args", to_string=True).partition('"')[2].rpartition('"')[0]
        # The stub does not tell which bits of a return address are its signature, so gdb could not unwind past one.
        qemu = subprocess.Popen(f"exec qemu-aarch64 -cpu max,pauth=off -U LD_PRELOAD -g {socket} '{program}' {arguments}", shell=True)
        atexit.register(qemu.kill)
        # The socket exists a moment before QEMU listens on it.
        while not gdb.selected_inferior().pid and qemu.poll() is None:
            try:
                if os.path.exists(socket):
                    gdb.execute("with suppress-cli-notifications -- target remote " + socket, to_string=True)
            except gdb.error:
                pass
            time.sleep(0.01)
        os.remove(socket)
        os.rmdir(os.path.dirname(socket))
        gdb.execute("continue")

Run("run", gdb.COMMAND_RUNNING)
end
