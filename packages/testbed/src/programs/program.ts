/** A server program, and where each route finds it. */
export interface Program {
  /** Names the program in errors and in the fetch folder, such as `redis-6.2`. */
  name: string
  /** The executable whose presence shows that the program is installed. */
  binary: string
  /** What `binary --version` must print for a copy to be accepted. */
  version?: RegExp
  image: string
  conda?: string
  debian?: string[]
  brew: string
  /** The program refuses to run as root. */
  unprivileged?: boolean
}

/** A copy of a program that is ready to run. */
export interface Installation {
  /** The folder that the program was unpacked into, if it was. */
  root?: string
  /** The command line that runs `argv` with the program's executables on its PATH. */
  command(argv: string[], env: Record<string, string>): string[]
  /** Whom to run it as, when that cannot be the current user. */
  user?: { uid: number; gid: number }
}

/** One way to obtain programs. */
export interface Route {
  offers(program: Program): Promise<boolean>
  install(program: Program): Promise<Installation>
}
