"""The commonest verbs of other languages, so that the rules for English descriptions apply to them too."""

import re

# Chinese, Japanese and Korean attach a verb to the words around it, so these are found anywhere in the text.
_ATTACHED = {
    "get": "获取 獲取 读取 讀取 查看 返回 列出 显示 获得 取得 一覧 조회 가져",
    "search": "查询 查詢 搜索 搜尋 查找 检索 検索 검색",
    "analyze": "分析 解析 计算 計算 统计 检查 检测 验证 识别 推荐 翻译 转换 提取 抓取 预览 规划 确定 変換 분석 계산",
    "update": "更新 修改 设置 設置 重命名 移动 変更 수정 설정 변경",
    "delete": "删除 刪除 移除 清空 清除 取消 关闭 停止 削除 삭제 취소",
    "execute": "执行 執行 运行 点击 编辑 実行 編集 실행",
    "create": "创建 創建 新建 建立 新增 添加 插入 复制 作成 追加 登録 생성 추가 등록",
    "send": "发送 發送 发布 發布 发表 提交 推送 上传 下单 支付 转账 预订 送信 投稿 전송 발송",
    "generate": "生成",
    "save": "保存 写入 저장",
}

# Spanish, Portuguese, French, German, Italian and Russian.
_SEPARATE = {
    "get": """obtener obtiene obtén listar lista consultar consulta devuelve obter obtém retorna obtenir récupérer
        récupère lister abrufen ruft ottieni получить получает возвращает""",
    "search": "buscar busca pesquisar rechercher recherche suchen sucht cerca найти поиск",
    "analyze": "analizar analisar analyser calcular calcula calculer verificar verifica vérifier prüfen проверить",
    "update": "actualizar actualiza atualizar atualiza modificar modifier aktualisieren aktualisiert aggiorna обновить",
    "delete": "eliminar elimina borrar cancelar excluir remover supprimer supprime löschen löscht удалить",
    "execute": "ejecutar ejecuta executar executa exécuter exécute ausführen esegui выполнить",
    "create": """crear crea agregar añadir criar cria adicionar adiciona créer crée ajouter ajoute erstellen erstellt
        hinzufügen aggiungi создать создает создаёт добавить""",
    "send": "enviar envía envia publicar pagar envoyer envoie publier senden sendet invia отправить",
}


def _english_by_word(table: dict[str, str]) -> dict[str, str]:
    return {word: english for english, words in table.items() for word in words.split()}


_ENGLISH = _english_by_word(_ATTACHED) | _english_by_word(_SEPARATE)
_ATTACHED_VERB = re.compile("|".join(_english_by_word(_ATTACHED)))


def detach_verbs(text: str) -> str:
    """Put spaces around the known verbs of languages that write none."""
    return text if text.isascii() else _ATTACHED_VERB.sub(r" \g<0> ", text)


def translate(words: list[str]) -> list[str]:
    return [_ENGLISH.get(word, word) for word in words]
