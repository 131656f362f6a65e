import type { Connection } from 'mysql2/promise'

/** A place in the binary log, between two transactions. It means nothing on another server. */
export interface Position {
  readonly server: string
  readonly file: string
  readonly offset: number
}

/** The last transaction that was read. */
export interface Latest {
  readonly gtid: string | undefined
  readonly position: Position
}

const ANSWER_WITHIN = 10_000

/** What the feed asks of MySQL or MariaDB on an ordinary connection. */
export class Server {
  readonly variables = new Map<string, string>()
  readonly #connection: Connection

  private constructor(connection: Connection) {
    this.#connection = connection
  }

  static async on(connection: Connection): Promise<Server> {
    const server = new Server(connection)
    const sql = `show global variables where variable_name rlike '^(log_bin|binlog_|server_|version$|gtid_mode)'`
    for (const row of await server.query<{ Variable_name: string; Value: string }>(sql)) {
      server.variables.set(row.Variable_name, row.Value)
    }
    return server
  }

  get isMariaDb(): boolean {
    return /mariadb/i.test(this.variables.get('version') ?? '')
  }

  get identity(): string {
    return this.variables.get('server_uuid') ?? this.variables.get('server_id') ?? ''
  }

  async query<Row>(sql: string, values: unknown[] = []): Promise<Row[]> {
    return (await this.#connection.query({ sql, values, timeout: ANSWER_WITHIN }))[0] as Row[]
  }

  /** The end of each log file that the server still has, oldest first. */
  async logs(): Promise<Position[]> {
    const rows = await this.query<{ Log_name: string; File_size: number }>('show binary logs')
    return rows.map((row) => ({ server: this.identity, file: row.Log_name, offset: Number(row.File_size) }))
  }

  /** Whether other connections can see the transaction; `undefined` if this server cannot tell. */
  async shows({ gtid, position }: Latest): Promise<boolean | undefined> {
    if (this.isMariaDb) {
      const [file, offset] = await this.query<{ Value: string }>(`show status like 'binlog\\_snapshot\\_%'`)
      return file?.Value !== position.file || Number(offset?.Value) >= position.offset
    }
    if (gtid === undefined) return undefined
    const [row] = await this.query<{ shown: number }>(
      'select gtid_subset(?, @@global.gtid_executed) as shown',
      [gtid],
    )
    return Number(row?.shown) === 1
  }
}
